/* Embeds or reranks, and prints the result. Arguments: a model, embed|rerank, and a request. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reprise.h"

static void must(reprise_status status) {
    if (status == REPRISE_OK) return;
    printf("%d %s", status, reprise_last_error());
    exit(EXIT_SUCCESS);
}

int main(int argc, char **argv) {
    reprise_model *model;
    reprise_engine *engine;
    char *json;
    if (argc != 4) return EXIT_FAILURE;
    must(reprise_model_load(argv[1], "{\"threads\": 1}", NULL, NULL, NULL, &model));
    must(reprise_engine_new(model, NULL, &engine));
    if (strcmp(argv[2], "rerank") == 0) {
        if (reprise_engine_rerank(engine, argv[3], NULL, NULL) != REPRISE_INVALID) return EXIT_FAILURE;
        must(reprise_engine_rerank(engine, argv[3], NULL, &json));
        puts(json);
        return EXIT_SUCCESS;
    }
    float *vectors;
    size_t count, dimensions;
    must(reprise_engine_embed(engine, argv[3], NULL, &vectors, &count, &dimensions, &json));
    printf("{\"usage\": %s, \"dimensions\": %zu, \"values\": [", json, dimensions);
    for (size_t i = 0; i < count * dimensions; i++) printf("%s%.9g", i ? ", " : "", vectors[i]);
    puts("]}");
    reprise_free(vectors);

    reprise_cancel *cancel = reprise_cancel_new();
    reprise_cancel_request(cancel);
    reprise_status status = reprise_engine_embed(engine, argv[3], cancel, &vectors, &count, &dimensions, NULL);
    return status == REPRISE_CANCELLED && !vectors && count == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
