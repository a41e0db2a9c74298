/* Plays a script of test_scenarios.py in C. Usage: driver SCRIPT RANK RANKS */
#include <inttypes.h>
#include <libckpt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 8, LONGEST = 512 };

#define TRY(call)                                                                                  \
    do {                                                                                           \
        ckpt_status tried = (call);                                                                \
        if (tried != CKPT_OK)                                                                      \
            return tried;                                                                          \
    } while (0)

static struct item {
    char name[32];
    uint64_t size;
    float w[MOST];
} items[MOST];
static size_t item_count;

static ckpt_error err = {.size = sizeof err};
static ckpt_group group = {.size = sizeof group};
static ckpt_run *run;
static ckpt_state *state;      /* made anew for each command */
static char weights[LONGEST];  /* ",a,b,", or empty for the default roles */
static char per_rank[LONGEST]; /* the name of one item, or empty */

static const char *line; /* the command at hand, and its words */
static char *words[MOST];

static int64_t number(const char *text, int64_t otherwise)
{
    return text ? strtoll(text, NULL, 10) : otherwise;
}

static char *option(const char *key)
{
    for (char **word = words; *word; word++)
        if (strncmp(*word, key, strlen(key)) == 0 && (*word)[strlen(key)] == '=')
            return *word + strlen(key) + 1;
    return NULL;
}

static void log_warning(void *context, int32_t level, const char *message)
{
    (void)context;
    if (level == CKPT_LOG_WARNING)
        printf("warning: %s\n", message);
}

static ckpt_status allgather(void *context, const void *mine, void *all, uint64_t length,
                             ckpt_error *failure)
{
    (void)context;
    (void)failure;
    printf("allgather ");
    for (uint64_t i = 0; i < length; i++)
        printf("%02x", ((const unsigned char *)mine)[i]);
    printf("\n");
    for (uint64_t i = 0; i < length * group.ranks; i++) {
        char digits[3] = {0};
        if (fread(digits, 1, 2, stdin) != 2)
            return CKPT_IO;
        ((unsigned char *)all)[i] = (unsigned char)strtoul(digits, NULL, 16);
    }
    return getchar() == '\n' ? CKPT_OK : CKPT_IO;
}

static ckpt_status add_to_state(struct item *item)
{
    char listed[LONGEST];
    snprintf(listed, sizeof listed, ",%.31s,", item->name);
    uint32_t role = strstr(weights, listed) ? CKPT_ITEM_WEIGHTS : CKPT_ITEM_TRAINING;
    uint32_t scope = strcmp(item->name, per_rank) == 0 ? CKPT_ITEM_PER_RANK : 0;
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_status status = ckpt_dict_add(dict, "w", CKPT_F32, 1, &item->size, item->w, &err);
    if (status == CKPT_OK)
        status = ckpt_state_add(state, item->name, dict, (*weights ? role : 0) | scope, &err);
    ckpt_dict_free(dict);
    return status;
}

static ckpt_status open_run(void)
{
    ckpt_options io = {sizeof io, .log = log_warning};
    ckpt_policy policy = {
        sizeof policy, .metric = option("metric"), .mode = option("mode") ? CKPT_MIN : 0,
        .keep_best = number(option("keep_best"), 0), .keep_last = number(option("keep_last"), 0)};
    ckpt_run_options options = {sizeof options, .policy = &policy, .io = &io, .group = &group,
                                .export_best = option("export_best")};
    snprintf(per_rank, sizeof per_rank, "%s", option("per_rank") ? option("per_rank") : "");
    *weights = '\0';
    if (option("weights"))
        snprintf(weights, sizeof weights, ",%s,", option("weights"));
    ckpt_run_free(run);
    return ckpt_run_open(words[1], &options, &run, &err);
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(((const struct item *)a)->name, ((const struct item *)b)->name);
}

static ckpt_status set_item(void)
{
    struct item *item = items;
    while (item < items + item_count && strcmp(item->name, words[1]) != 0)
        item++;
    item_count += item == items + item_count;
    snprintf(item->name, sizeof item->name, "%s", words[1]);
    item->size = (uint64_t)number(words[2], 0);
    for (size_t i = 0; i < MOST; i++)
        item->w[i] = strtof(words[3], NULL);
    qsort(items, item_count, sizeof *items, compare_items);
    return CKPT_OK;
}

static ckpt_status save(void)
{
    for (char **word = &words[2]; *word; word++) {
        char *value = strchr(*word, '=');
        *value++ = '\0';
        TRY(ckpt_state_set_metric(state, *word, strtod(value, NULL), &err));
    }
    return ckpt_run_save(run, number(words[1], 0), state, 0, &err);
}

static ckpt_status resume(void)
{
    ckpt_restore_rules rules = {sizeof rules, .resize = (const char *[]){option("resize"), NULL}};
    const char *item = option("item");
    ckpt_fallback list[MOST];
    size_t count = 0;
    for (char *paths = option("fallback"); paths; count++) {
        list[count] = (ckpt_fallback){sizeof *list, .path = strsep(&paths, ","), .item = item,
                                      .rules = &rules};
        list[count].next = paths ? &list[count + 1] : NULL;
    }

    ckpt_checkpoint *found;
    const ckpt_fallback *used;
    ckpt_report *report;
    ckpt_status status =
        ckpt_run_resume_or_fall_back(run, state, count ? list : NULL, &found, &used, &report, &err);
    if (found)
        printf("resumed %" PRId64 "\n", ckpt_checkpoint_describe(found)->step);
    else if (used)
        printf("fallback %s, %" PRIu64 " loaded\n", used->path,
               ckpt_dict_count(ckpt_report_tensors(report, CKPT_OUTCOME_LOADED)));
    else if (status == CKPT_OK)
        printf("fresh\n");
    ckpt_checkpoint_free(found);
    ckpt_report_free(report);
    return status;
}

static ckpt_status judge(const ckpt_checkpoint *checkpoint, double *score)
{
    int64_t step = ckpt_checkpoint_describe(checkpoint)->step;
    if (step == number(option("prune_at"), -1))
        TRY(ckpt_run_prune(run, &(ckpt_policy){sizeof(ckpt_policy), .keep_last = 1}, 0, NULL,
                           &err));
    const char *item = step == number(option("fail_at"), -1) ? "absent" : "model";
    ckpt_reader *reader;
    ckpt_dict *model;
    TRY(ckpt_checkpoint_open_item(checkpoint, item, &reader, &err));
    ckpt_status status = ckpt_reader_load(reader, &model, &err);
    if (status == CKPT_OK)
        *score = *(const float *)ckpt_dict_find(model, "w")->data;
    ckpt_dict_free(model);
    ckpt_reader_free(reader);
    return status;
}

static ckpt_status evaluate(void)
{
    const char *name = option("as");
    char scored[LONGEST] = "scored";
    ckpt_evaluation *evaluation;
    ckpt_status status = ckpt_run_evaluate(run, option("metric"), &evaluation, &err);
    const ckpt_checkpoint *checkpoint;
    while (status == CKPT_OK && (checkpoint = ckpt_evaluation_next(evaluation))) {
        double score = 0;
        int32_t recorded;
        status = judge(checkpoint, &score);
        status = ckpt_evaluation_record(evaluation, status, name ? &name : NULL, &score, 1,
                                        &recorded, &err);
        if (recorded)
            snprintf(scored + strlen(scored), sizeof scored - strlen(scored), " %" PRId64,
                     ckpt_checkpoint_describe(checkpoint)->step);
    }
    ckpt_evaluation_free(evaluation);
    if (status == CKPT_OK)
        puts(scored);
    return status;
}

static ckpt_status export_latest(void)
{
    return ckpt_run_export(run, CKPT_LATEST, words[1], NULL, &err);
}

static ckpt_status show(void)
{
    for (const struct item *item = items; item < items + item_count; item++) {
        printf("%s", item->name);
        for (size_t i = 0; i < item->size; i++)
            printf(" %g", item->w[i]);
        printf("\n");
    }
    return CKPT_OK;
}

static ckpt_status list_steps(void)
{
    ckpt_plan *plan;
    TRY(ckpt_run_list(run, &plan, &err));
    for (uint64_t i = 0; i < ckpt_plan_count(plan); i++) {
        const ckpt_checkpoint_info *info =
            ckpt_checkpoint_describe(ckpt_plan_at(plan, i)->checkpoint);
        printf("step %" PRId64, info->step);
        for (uint32_t m = 0; m < info->metric_count; m++)
            printf(" %s=%g", info->metric_names[m], info->metric_values[m]);
        printf("\n");
    }
    ckpt_plan_free(plan);
    return CKPT_OK;
}

static ckpt_status best(void)
{
    ckpt_checkpoint *found;
    TRY(ckpt_run_find(run, CKPT_BEST, &found, &err));
    printf("best %" PRId64 "\n", ckpt_checkpoint_describe(found)->step);
    ckpt_checkpoint_free(found);
    return CKPT_OK;
}

static ckpt_status shell(void)
{
    if (system(line + strlen("sh ")) != 0) /* NOLINT(cert-env33-c): the script is the test's own */
        exit(1);
    return CKPT_OK;
}

static ckpt_status play(void)
{
    static const struct {
        const char *name;
        ckpt_status (*function)(void);
    } commands[] = {{"open", open_run}, {"item", set_item},     {"save", save},
                    {"resume", resume}, {"evaluate", evaluate}, {"export", export_latest},
                    {"show", show},     {"list", list_steps},   {"best", best},
                    {"sh", shell}};
    for (size_t i = 0; i < item_count; i++)
        TRY(add_to_state(&items[i]));
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        if (strcmp(commands[i].name, words[0]) == 0)
            return commands[i].function();
    exit(1);
}

int main(int argc, char **argv)
{
    FILE *script = argc == 4 ? fopen(argv[1], "r") : NULL;
    if (!script)
        return 1;
    group.rank = (uint32_t)number(argv[2], 0);
    group.ranks = (uint32_t)number(argv[3], 1);
    group.allgather = allgather;
    setvbuf(stdout, NULL, _IOLBF, 0);

    static char whole[LONGEST], parts[LONGEST];
    while (fgets(whole, sizeof whole, script)) {
        printf("> %s", whole);
        line = whole;
        char *rest = memcpy(parts, whole, sizeof parts);
        for (size_t i = 0; i < MOST - 1; i++)
            words[i] = strtok_r(i ? NULL : parts, " \n", &rest);
        state = ckpt_state_new();
        ckpt_status status = play();
        ckpt_state_free(state);
        if (status != CKPT_OK)
            printf("error %s\n", ckpt_status_name(status));
    }
    ckpt_run_free(run);
    return fclose(script);
}
