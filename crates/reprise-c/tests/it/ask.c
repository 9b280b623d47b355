/* Makes one call, and prints what comes back as lines of JSON: [kind, [bytes]] for each piece, and then the
 * answer or [status, [bytes of the message]].
 * Arguments: a model, its options, chat|complete|context|logits, and a request or tokens.
 * The logits are those of the adapter that the variable ADAPTER names, if it is set. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reprise.h"

static void print(void *user, int32_t kind, const char *text, size_t length) {
    (void)user;
    printf("[%d, [", kind);
    for (size_t i = 0; i < length; i++) printf("%s%d", i ? "," : "", (unsigned char)text[i]);
    puts("]]");
}

static void must(reprise_status status) {
    if (status == REPRISE_OK) return;
    print(NULL, status, reprise_last_error(), strlen(reprise_last_error()));
    exit(EXIT_SUCCESS);
}

int main(int argc, char **argv) {
    reprise_model *model;
    must(reprise_model_load(argv[1], argv[2], NULL, NULL, NULL, &model));
    if (strcmp(argv[3], "logits") == 0) {
        reprise_context *context;
        size_t count = reprise_model_vocab_size(model);
        float *logits = malloc(count * sizeof *logits);
        must(reprise_context_new(model, NULL, &context));
        must(reprise_context_set_adapter(context, getenv("ADAPTER")));
        for (int i = 4; i < argc; i++) must(reprise_context_append(context, &(uint32_t){atoi(argv[i])}, 1));
        must(reprise_context_logits(context, NULL, logits, count));
        for (size_t i = 0; i < count; i++) printf("%.9g\n", logits[i]);
        return EXIT_SUCCESS;
    }
    char *answer;
    if (strcmp(argv[3], "context") == 0) {
        reprise_context *context;
        must(reprise_context_new(model, NULL, &context));
        must(reprise_context_generate(context, argv[4], print, NULL, NULL, &answer));
        puts(answer);
        return EXIT_SUCCESS;
    }
    reprise_engine *engine;
    must(reprise_engine_new(model, NULL, &engine));
    must((strcmp(argv[3], "chat") == 0 ? reprise_engine_chat : reprise_engine_complete)(
        engine, argv[4], print, NULL, NULL, &answer));
    puts(answer);
    return EXIT_SUCCESS;
}
