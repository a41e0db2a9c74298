/* What a state accepts. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "run_support.h"
#include "state/state.h"

static ckpt_status add(ckpt_state *state, const char *name, uint32_t flags)
{
    ckpt_dict *dict = ckpt_dict_new();
    ckpt_status status = ckpt_state_add(state, name, dict, flags, &err);
    ckpt_dict_free(dict);
    return status;
}

static ckpt_status attach(ckpt_state *state, const char *name)
{
    return ckpt_state_attach_bytes(state, name, "x", 1, 0, &err);
}

static void an_item_name_must_make_a_file_name(void **unused)
{
    (void)unused;
    char longest[202] = {0};
    ckpt_state *state = ckpt_state_new();
    assert_fails(add(state, "", 0), CKPT_INVALID, "empty");
    assert_fails(add(state, "a/b", 0), CKPT_INVALID, "slash");
    assert_fails(add(state, "a\n", 0), CKPT_INVALID, "control");
    assert_fails(add(state, ".a", 0), CKPT_INVALID, "dot");
    assert_fails(add(state, "\xff", 0), CKPT_INVALID, "UTF-8");
    assert_fails(add(state, "model-00001-of-00002", 0), CKPT_INVALID, "shard");
    assert_ok(add(state, "best-1-of-3-seeds", 0));
    assert_fails(add(state, "best-1-of-3-seeds", 0), CKPT_EXISTS, "already");
    assert_ok(add(state, memset(longest, 'a', 200), 0));
    assert_fails(add(state, memset(longest, 'a', 201), 0), CKPT_LIMIT, "200 bytes");
    ckpt_state_free(state);
}

static void an_attached_name_stays_inside_and_apart(void **unused)
{
    (void)unused;
    ckpt_state *state = ckpt_state_new();
    assert_ok(add(state, "model", 0));
    assert_fails(attach(state, "../a"), CKPT_INVALID, "inside");
    assert_fails(attach(state, "/a"), CKPT_INVALID, "inside");
    assert_fails(attach(state, "ckpt.json"), CKPT_INVALID, "manifest");
    assert_fails(attach(state, "ckpt.json/a"), CKPT_INVALID, "manifest");
    assert_fails(attach(state, "model.safetensors"), CKPT_EXISTS, "collides");
    assert_fails(attach(state, "model.safetensors.index.json"), CKPT_EXISTS, "collides");
    assert_fails(attach(state, "model-00001-of-00002.safetensors"), CKPT_EXISTS, "collides");
    assert_ok(attach(state, "teacher/model.safetensors"));
    assert_ok(attach(state, "ema.safetensors"));
    assert_fails(add(state, "ema", 0), CKPT_EXISTS, "collides");
    ckpt_state_free(state);
}

static void roles_follow_the_name_unless_given(void **unused)
{
    (void)unused;
    ckpt_state *state = ckpt_state_new();
    assert_ok(add(state, "model_ema", 0));
    assert_ok(add(state, "rng", CKPT_ITEM_OPTIONAL));
    assert_ok(add(state, "head", CKPT_ITEM_WEIGHTS));
    assert_ok(attach(state, "notes"));
    assert_int_equal(state->items[0].flags, CKPT_ITEM_WEIGHTS);
    assert_int_equal(state->items[1].flags, CKPT_ITEM_TRAINING | CKPT_ITEM_OPTIONAL);
    assert_int_equal(state->items[2].flags, CKPT_ITEM_WEIGHTS);
    assert_int_equal(state->files[0].role, CKPT_ITEM_WEIGHTS);
    assert_int_equal(ckpt_item_default_role("model_ema"), CKPT_ITEM_WEIGHTS);
    assert_int_equal(ckpt_item_default_role(NULL), 0);
    assert_fails(add(state, "a", ROLE_MASK), CKPT_INVALID, "both");
    assert_int_equal(add(state, "a", 1u << 20), CKPT_TOO_NEW);
    assert_fails(ckpt_state_attach(state, "a", NULL, CKPT_ITEM_OPTIONAL, &err), CKPT_INVALID,
                 "no other flag");
    assert_fails(add(NULL, "a", 0), CKPT_INVALID, "state is NULL");
    ckpt_state_free(state);
}

static void attached_paths_survive_a_chdir_and_names_are_replaced(void **unused)
{
    (void)unused;
    ckpt_run *run = open_run("run", NULL);
    ckpt_state *state = ckpt_state_new();
    assert_int_equal(mkdir("tok", 0777), 0);
    put_text("tok/vocab", "words");
    assert_ok(ckpt_state_attach(state, NULL, "tok/", 0, &err));
    assert_ok(attach(state, "notes"));
    assert_ok(ckpt_state_attach_bytes(state, "notes", NULL, 0, 0, &err));
    assert_int_equal(chdir("tok"), 0);
    assert_ok(ckpt_run_save(run, 1, state, 0, &err));
    assert_int_equal(chdir(".."), 0);
    assert_int_equal(size_of("run/checkpoint-1/tok/vocab"), 5);
    assert_int_equal(size_of("run/checkpoint-1/notes"), 0);
    ckpt_state_free(state);
    ckpt_run_free(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_item_name_must_make_a_file_name),
        TEST(an_attached_name_stays_inside_and_apart),
        TEST(roles_follow_the_name_unless_given),
        TEST(attached_paths_survive_a_chdir_and_names_are_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
