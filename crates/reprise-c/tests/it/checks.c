/* What only C can ask of the library: bad pointers, threads and lifetimes. Arguments: a model, a folder. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "reprise.h"

#define CHECK(claim) check(claim, #claim, __LINE__)
#define OK(call) CHECK((call) == REPRISE_OK)
#define FAILS(status, words, call) CHECK((call) == (status) && strstr(reprise_last_error(), words))
#define HI "\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]"
#define ENDLESS "\"ignore_eos\": true, \"temperature\": 0"
enum { VOCABULARY = 320, LONG = 2000 };

static reprise_model *model;

static void check(int holds, const char *claim, int line) {
    if (holds) return;
    fprintf(stderr, "line %d: %s\nlast error: %s\n", line, claim, reprise_last_error());
    exit(EXIT_FAILURE);
}

static long usage(reprise_context *context, const char *key) {
    char *json;
    OK(reprise_context_usage(context, &json));
    long value = atol(strchr(strstr(json, key), ':') + 1);
    reprise_free(json);
    return value;
}

static reprise_context *filled(const char *options, size_t count) {
    reprise_context *context;
    OK(reprise_context_new(model, options, &context));
    for (size_t i = 0; i < count; i++) OK(reprise_context_append(context, &(uint32_t){3 + i % 300}, 1));
    return context;
}

static void loading_fails_clearly(const char *name, const char *folder) {
    reprise_model *other = model;
    FAILS(REPRISE_INVALID, "`name`", reprise_model_load(NULL, NULL, NULL, NULL, NULL, &other));
    CHECK(other == NULL);
    FAILS(REPRISE_INVALID, "`model`", reprise_model_load(name, NULL, NULL, NULL, NULL, NULL));
    FAILS(REPRISE_INVALID, "UTF-8", reprise_model_load("\xff", NULL, NULL, NULL, NULL, &other));
    FAILS(REPRISE_INVALID, "not JSON", reprise_model_load(name, "{", NULL, NULL, NULL, &other));
    FAILS(REPRISE_INVALID, "object", reprise_model_load(name, "[]", NULL, NULL, NULL, &other));
    FAILS(REPRISE_INVALID, "`thread`", reprise_model_load(name, "{\"thread\":1}", NULL, NULL, NULL, &other));
    FAILS(REPRISE_INVALID, "q8_0", reprise_model_load(name, "{\"kv\":\"q4\"}", NULL, NULL, NULL, &other));
    FAILS(REPRISE_DOWNLOAD, "none.gguf", reprise_model_load("./none.gguf", NULL, NULL, NULL, NULL, &other));
    FAILS(REPRISE_MODEL, folder, reprise_model_load(folder, NULL, NULL, NULL, NULL, &other));
    reprise_cancel *cancel = reprise_cancel_new();
    reprise_cancel_request(cancel);
    FAILS(REPRISE_CANCELLED, "cancel", reprise_model_load(name, NULL, NULL, NULL, cancel, &other));
    reprise_cancel_free(cancel);
}

static void null_is_ignored_or_refused(void) {
    reprise_free(NULL);
    reprise_cancel_request(NULL);
    reprise_cancel_free(NULL);
    reprise_model_free(NULL);
    reprise_engine_free(NULL);
    reprise_context_free(NULL);
    CHECK(reprise_model_vocab_size(NULL) == 0);
    char *json = "stale";
    FAILS(REPRISE_INVALID, "`engine`", reprise_engine_chat(NULL, "{}", NULL, NULL, NULL, &json));
    CHECK(json == NULL);
    FAILS(REPRISE_INVALID, "`model`", reprise_model_info(NULL, &json));
    FAILS(REPRISE_INVALID, "`json`", reprise_model_info(model, NULL));
    FAILS(REPRISE_INVALID, "`context`", reprise_context_process(NULL, NULL));
    size_t count = 1;
    FAILS(REPRISE_INVALID, "`tokens`", reprise_model_encode(model, "a", REPRISE_ENCODE_PLAIN, NULL, &count));
    CHECK(count == 0);
}

static void text_goes_there_and_back(void) {
    const char *original = "<|im_end|> caf\xc3\xa9";
    uint32_t *tokens;
    size_t counts[3], length;
    char *text;
    for (int32_t mode = REPRISE_ENCODE_PROMPT; mode <= REPRISE_ENCODE_PLAIN; mode++) {
        OK(reprise_model_encode(model, original, mode, &tokens, &counts[mode]));
        OK(reprise_model_decode(model, tokens, counts[mode], &text, &length));
        CHECK(strcmp(text, original) == 0 && length == strlen(original));
        reprise_free(tokens);
        reprise_free(text);
    }
    CHECK(counts[REPRISE_ENCODE_FRAGMENT] < counts[REPRISE_ENCODE_PLAIN]);
    FAILS(REPRISE_INVALID, "`mode`", reprise_model_encode(model, "a", 3, &tokens, counts));
    FAILS(REPRISE_INVALID, "320", reprise_model_decode(model, &(uint32_t){VOCABULARY}, 1, &text, NULL));

    OK(reprise_model_encode_chat(model, "{" HI "}", &tokens, counts));
    OK(reprise_model_decode(model, tokens, counts[0], &text, NULL));
    CHECK(strcmp(text, "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n") == 0);
    reprise_free(tokens);
    reprise_free(text);
    OK(reprise_model_info(model, &text));
    CHECK(strstr(text, "\"architecture\":\"llama\"") && reprise_model_vocab_size(model) == VOCABULARY);
    reprise_free(text);
}

static void reenter(void *context, int32_t kind, const char *text, size_t length) {
    CHECK(kind == REPRISE_PIECE_TEXT && text[length] == '\0');
    FAILS(REPRISE_INVALID, "another call", reprise_context_rewind(context, 0));
}

static void contexts_fork_save_and_refuse_misuse(const char *folder) {
    reprise_context *context = filled("{\"context\": 40}", 30), *fork, *loaded = filled(NULL, 0);
    float logits[VOCABULARY], again[VOCABULARY];
    uint32_t more[11] = {0}, *tokens;
    size_t count;
    char path[4096], *answer;
    snprintf(path, sizeof path, "%s/saved.state", folder);
    FAILS(REPRISE_INVALID, "empty", reprise_context_logits(loaded, NULL, logits, VOCABULARY));
    FAILS(REPRISE_CONTEXT_FULL, "41", reprise_context_append(context, more, 11));
    FAILS(REPRISE_INVALID, "`tokens`", reprise_context_append(context, NULL, 1));
    FAILS(REPRISE_INVALID, "without adapters", reprise_context_set_adapter(context, "one"));
    CHECK(reprise_context_set_adapter(context, NULL) == REPRISE_OK);
    FAILS(REPRISE_INVALID, "31", reprise_context_rewind(context, 31));
    FAILS(REPRISE_INVALID, "320", reprise_context_logits(context, NULL, logits, VOCABULARY - 1));
    FAILS(REPRISE_INVALID, "`logits`", reprise_context_logits(context, NULL, NULL, VOCABULARY));
    FAILS(REPRISE_STATE, "saved.state", reprise_context_load(context, path));
    OK(reprise_context_append(context, NULL, 0));

    OK(reprise_context_logits(context, NULL, logits, VOCABULARY));
    OK(reprise_context_save(context, path));
    OK(reprise_context_load(loaded, path));
    OK(reprise_context_logits(loaded, NULL, again, VOCABULARY));
    CHECK(memcmp(logits, again, sizeof logits) == 0 && usage(loaded, "computed") <= 1);

    OK(reprise_context_fork(context, &fork));
    reprise_context_free(context);
    OK(reprise_context_generate(fork, "{\"regex\": \"[a-z]{99}\"}", reenter, fork, NULL, &answer));
    CHECK(strstr(answer, "\"prompt_tokens\":30,\"cached_tokens\":30,\"completion_tokens\":10") != NULL);
    OK(reprise_context_tokens(fork, &tokens, &count));
    CHECK(count == 40 && tokens[29] == 32);
    reprise_free(answer);
    reprise_free(tokens);
    reprise_context_free(fork);
    reprise_context_free(loaded);
}

struct watch {
    reprise_context *context;
    reprise_cancel *cancel;
};

/* The context refuses this thread while the other is at work on it. */
static void *cancel_when_busy(void *argument) {
    struct watch *watch = argument;
    for (int refusals = 0; refusals < 3; nanosleep(&(struct timespec){0, 1000000}, NULL))
        refusals += reprise_context_append(watch->context, NULL, 0) == REPRISE_INVALID;
    reprise_cancel_request(watch->cancel);
    return NULL;
}

static void a_thread_cancels_a_long_prompt(const char *options) {
    struct watch watch = {NULL, NULL};
    /* On a busy machine, the request may come before the first step or after the last. */
    for (int tries = 0; tries == 0 || usage(watch.context, "computed") % LONG == 0; tries++) {
        CHECK(tries < 20);
        reprise_context_free(watch.context);
        watch = (struct watch){filled(options, LONG), reprise_cancel_new()};
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, cancel_when_busy, &watch) == 0);
        while (reprise_context_process(watch.context, watch.cancel) != REPRISE_CANCELLED) continue;
        CHECK(pthread_join(thread, NULL) == 0 && usage(watch.context, "recorded") == LONG);
        reprise_cancel_free(watch.cancel);
    }

    /* Nothing was lost, and nothing is computed twice. */
    reprise_context *fresh = filled(NULL, LONG);
    float logits[VOCABULARY], expected[VOCABULARY];
    watch.cancel = reprise_cancel_new();
    OK(reprise_context_logits(watch.context, watch.cancel, logits, VOCABULARY));
    OK(reprise_context_logits(fresh, NULL, expected, VOCABULARY));
    CHECK(memcmp(logits, expected, sizeof logits) == 0 && usage(watch.context, "computed") == LONG);
    reprise_cancel_free(watch.cancel);
    reprise_context_free(watch.context);
    reprise_context_free(fresh);
}

static void *request_cancel(void *cancel) {
    reprise_cancel_request(cancel);
    return NULL;
}

static int pieces;

static void cancel_from_a_thread(void *cancel, int32_t kind, const char *text, size_t length) {
    (void)kind, (void)text, (void)length;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, request_cancel, cancel) == 0 && pthread_join(thread, NULL) == 0);
    pieces++;
}

static void *answer_hi(void *engine) {
    char *answer;
    OK(reprise_engine_chat(engine, "{" HI ", " ENDLESS ", \"max_tokens\": 30}", NULL, NULL, NULL, &answer));
    /* The counts and the seed follow, and differ. */
    *strstr(answer, "\"usage\"") = '\0';
    return answer;
}

static void an_engine_is_shared_and_outlives_its_model_handle(void) {
    reprise_engine *engine;
    reprise_context *context = filled(NULL, 5);
    OK(reprise_engine_new(model, NULL, &engine));
    reprise_model_free(model);

    for (int on_engine = 0; on_engine < 2; on_engine++) {
        reprise_cancel *cancel = reprise_cancel_new();
        char *answer;
        reprise_status status =
            on_engine ? reprise_engine_chat(engine, "{" HI ", " ENDLESS "}", cancel_from_a_thread, cancel, cancel, &answer)
                      : reprise_context_generate(context, "{" ENDLESS "}", cancel_from_a_thread, cancel, cancel, &answer);
        CHECK(status == REPRISE_CANCELLED && answer == NULL && pieces == on_engine + 1);
        reprise_cancel_free(cancel);
    }

    char *alone = answer_hi(engine);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, answer_hi, engine) == 0);
    for (int i = 0; i < 4; i++) {
        void *answer;
        CHECK(pthread_join(threads[i], &answer) == 0 && strcmp(answer, alone) == 0);
        reprise_free(answer);
    }
    reprise_free(alone);
    reprise_context_free(context);
    reprise_engine_free(engine);
}

int main(int argc, char **argv) {
    CHECK(argc == 3 && strcmp(reprise_last_error(), "") == 0);
    OK(reprise_model_load(argv[1], "{\"threads\": 1}", NULL, NULL, NULL, &model));
    loading_fails_clearly(argv[1], argv[2]);
    null_is_ignored_or_refused();
    text_goes_there_and_back();
    contexts_fork_save_and_refuse_misuse(argv[2]);
    a_thread_cancels_a_long_prompt("{\"batch_size\": 1}");
    a_thread_cancels_a_long_prompt("{\"batch_size\": 1, \"context\": 2000}");
    an_engine_is_shared_and_outlives_its_model_handle();
    printf("%s", reprise_version());
    return EXIT_SUCCESS;
}
