/* Streams a model's answer to a question. Ctrl-C stops it. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "reprise.h"

static reprise_cancel *cancel;

static void interrupt(int number) {
    (void)number;
    reprise_cancel_request(cancel);
}

static void print(void *file, int32_t kind, const char *text, size_t length) {
    if (kind == REPRISE_PIECE_TEXT) {
        fwrite(text, 1, length, file);
        fflush(file);
    }
}

int main(int argc, char **argv) {
    const char *request = "{\"messages\": [{\"role\": \"user\", \"content\": \"Why is the sky blue?\"}],"
                          " \"temperature\": 0, \"max_tokens\": 100}";
    if (argc != 2) {
        fprintf(stderr, "usage: %s MODEL\n", argv[0]);
        return EXIT_FAILURE;
    }
    cancel = reprise_cancel_new();
    signal(SIGINT, interrupt);

    reprise_model *model = NULL;
    reprise_engine *engine = NULL;
    reprise_status status = reprise_model_load(argv[1], NULL, NULL, NULL, cancel, &model);
    if (status == REPRISE_OK) status = reprise_engine_new(model, NULL, &engine);
    if (status == REPRISE_OK) status = reprise_engine_chat(engine, request, print, stdout, cancel, NULL);
    if (status == REPRISE_OK) putchar('\n');
    else fprintf(stderr, "error: %s\n", reprise_last_error());

    signal(SIGINT, SIG_DFL);
    reprise_engine_free(engine);
    reprise_model_free(model);
    reprise_cancel_free(cancel);
    return status == REPRISE_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
