/* reprise: a local LLM engine that never computes a token twice. docs/c.md lists the JSON keys.
 *
 * Errors    A function that can fail returns a status, and reprise_last_error() says why. Its outputs are
 *           then NULL or 0. No panic leaves the library.
 * Strings   All are UTF-8 and end with NUL. Options are a JSON object, or NULL for the defaults.
 * NULL      It is allowed for options, callbacks, `cancel`, an empty array and where a comment says so. The
 *           functions that return no status ignore it. Anywhere else it gives REPRISE_INVALID.
 * Owners    Arguments are only borrowed for the call. Free a handle with its own function, and any other
 *           output with reprise_free(). Handles may be freed in any order, but not while a call uses them.
 * Threads   A model, an engine and a cancel handle may be used by many threads at once. A context may move
 *           between threads, but takes one call at a time: a second gets REPRISE_INVALID.
 *           Give a calling thread 512 KiB of stack or more.
 * Callbacks They run on the caller's thread before the call returns, and must not throw or longjmp.
 * Growth    Later versions add functions, JSON keys, statuses, activities and kinds of piece, and change none.
 */
#ifndef REPRISE_H
#define REPRISE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct reprise_model reprise_model;     /* weights, a tokenizer and a pool of threads */
typedef struct reprise_engine reprise_engine;   /* many requests, batched on one cache */
typedef struct reprise_context reprise_context; /* one sequence of tokens and its cache */
typedef struct reprise_cancel reprise_cancel;   /* stops the calls that it is given to */

typedef int32_t reprise_status;
#define REPRISE_OK 0
#define REPRISE_INVALID 1      /* an argument, option, message, picture or grammar is wrong */
#define REPRISE_CANCELLED 2    /* what was computed stays cached */
#define REPRISE_CONTEXT_FULL 3 /* the tokens do not fit; nothing was cut */
#define REPRISE_DOWNLOAD 4     /* the model could not be found or downloaded */
#define REPRISE_MODEL 5        /* its files are damaged or not supported */
#define REPRISE_DEVICE 6       /* the machine lacks memory, threads, an instruction set or a working GPU */
#define REPRISE_STATE 7        /* a state file cannot be written or read */
#define REPRISE_INTERNAL 8     /* a bug in reprise */

/* The library's version, such as "0.1.0". Do not free it. */
const char *reprise_version(void);
/* The cause and remedy of this thread's latest failure. It lasts until the next; do not free it. */
const char *reprise_last_error(void);
void reprise_free(void *output);

/* ---- Cancelling ---- */

reprise_cancel *reprise_cancel_new(void);
/* Makes present and future calls with this handle return REPRISE_CANCELLED within one step of the model.
 * Any thread, callback or signal handler may call it. */
void reprise_cancel_request(reprise_cancel *cancel);
void reprise_cancel_free(reprise_cancel *cancel);

/* ---- Models ---- */

#define REPRISE_DOWNLOADING 0
#define REPRISE_QUANTIZING 1

/* Gets the bytes done of each file. */
typedef void (*reprise_progress_callback)(void *user, int32_t activity, const char *file, uint64_t done,
                                          uint64_t total);

/* `name` is a hub id, owner/repo:Q4_K_M, a folder or a .gguf file. For a model that sees, the options
 * "mmproj" and "image_tokens" name its vision encoder and cap a picture's tokens. */
reprise_status reprise_model_load(const char *name, const char *options, reprise_progress_callback on_progress,
                                  void *user, reprise_cancel *cancel, reprise_model **model);
void reprise_model_free(reprise_model *model);
reprise_status reprise_model_info(const reprise_model *model, char **json);
size_t reprise_model_vocab_size(const reprise_model *model);

#define REPRISE_ENCODE_PROMPT 0   /* adds BOS if the model wants it, and parses special tokens */
#define REPRISE_ENCODE_FRAGMENT 1 /* adds nothing, and parses special tokens */
#define REPRISE_ENCODE_PLAIN 2    /* adds nothing, and parses none: for text that you do not trust */

reprise_status reprise_model_encode(const reprise_model *model, const char *text, int32_t mode,
                                    uint32_t **tokens, size_t *count);
/* The tokens that reprise_engine_chat() would continue for this request. A picture's are placeholders, which
 * serve for counting only. */
reprise_status reprise_model_encode_chat(const reprise_model *model, const char *request, uint32_t **tokens,
                                         size_t *count);
/* The text may hold a NUL of its own, so `length` gets its bytes. `length` may be NULL. */
reprise_status reprise_model_decode(const reprise_model *model, const uint32_t *tokens, size_t count,
                                    char **text, size_t *length);

/* ---- Answers ---- */

#define REPRISE_PIECE_TEXT 0
#define REPRISE_PIECE_REASONING 1
#define REPRISE_PIECE_TOOL_CALL 2 /* a call begins; the text is the tool's name */
#define REPRISE_PIECE_ARGUMENTS 3 /* more of the latest call's JSON */
#define REPRISE_PIECE_CHOICE 4    /* only with "n" above 1: the text is the index of the choice that the next
                                     pieces belong to. Until the first such piece, that is 0 */

/* Gets each piece of an answer as it comes: whole characters, which last until it returns.
 * Ignore kinds that you do not know. */
typedef void (*reprise_piece_callback)(void *user, int32_t kind, const char *text, size_t length);

/* ---- Engines ---- */

reprise_status reprise_engine_new(const reprise_model *model, const char *options, reprise_engine **engine);
/* Waits for the disk cache to be written, if there is one. */
void reprise_engine_free(reprise_engine *engine);
/* Answers {"messages": [...], ...} and waits for the end. Calls from several threads are batched.
 * `answer` gets the whole as JSON, and may be NULL. A picture is a part of a message's "content":
 * {"type": "image_url", "image_url": {"url": "data:image/png;base64,..."}}. No path or other URL is opened. */
reprise_status reprise_engine_chat(const reprise_engine *engine, const char *request,
                                   reprise_piece_callback on_piece, void *user, reprise_cancel *cancel,
                                   char **answer);
/* The same for {"prompt": "...", ...}, with no chat template. */
reprise_status reprise_engine_complete(const reprise_engine *engine, const char *request,
                                       reprise_piece_callback on_piece, void *user, reprise_cancel *cancel,
                                       char **answer);
/* Embeds {"input": ["...", ...], ...}. `vectors` gets `count` rows of `dimensions` values, end to end.
 * `usage` gets JSON that counts the tokens and lists the inputs that were cut, and may be NULL. */
reprise_status reprise_engine_embed(const reprise_engine *engine, const char *request, reprise_cancel *cancel,
                                    float **vectors, size_t *count, size_t *dimensions, char **usage);
/* Scores {"query": "...", "documents": ["...", ...], ...}. `ranking` gets JSON, with the best document first. */
reprise_status reprise_engine_rerank(const reprise_engine *engine, const char *request, reprise_cancel *cancel,
                                     char **ranking);

/* ---- Contexts ---- */

reprise_status reprise_context_new(const reprise_model *model, const char *options, reprise_context **context);
/* A second context with the same tokens, which shares the cache. */
reprise_status reprise_context_fork(reprise_context *context, reprise_context **fork);
void reprise_context_free(reprise_context *context);
/* Runs with one of the model's "adapters" from now on, or with a NULL name as the base model. The tokens stay. */
reprise_status reprise_context_set_adapter(reprise_context *context, const char *name);
/* Records tokens, and computes nothing. */
reprise_status reprise_context_append(reprise_context *context, const uint32_t *tokens, size_t count);
/* Goes back to the first `count` tokens. The rest stay cached. */
reprise_status reprise_context_rewind(reprise_context *context, size_t count);
reprise_status reprise_context_tokens(reprise_context *context, uint32_t **tokens, size_t *count);
reprise_status reprise_context_usage(reprise_context *context, char **json);
/* Computes the tokens that are not cached. */
reprise_status reprise_context_process(reprise_context *context, reprise_cancel *cancel);
/* Writes the next token's logits into your array. `count` must be reprise_model_vocab_size(). */
reprise_status reprise_context_logits(reprise_context *context, reprise_cancel *cancel, float *logits,
                                      size_t count);
/* Continues the tokens and records the new ones, also those before a cancellation. `answer` may be NULL.
 * If `options` has "messages", it is a request as for reprise_engine_chat(): the chat's prompt replaces the
 * tokens, and the answer is parsed into reasoning, text and calls. */
reprise_status reprise_context_generate(reprise_context *context, const char *options,
                                        reprise_piece_callback on_piece, void *user, reprise_cancel *cancel,
                                        char **answer);
/* Writes the tokens and their state to a file, or replaces them with a file's. */
reprise_status reprise_context_save(reprise_context *context, const char *path);
reprise_status reprise_context_load(reprise_context *context, const char *path);

#ifdef __cplusplus
}
#endif
#endif
