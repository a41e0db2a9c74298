/* A save in the background. */
#include "job.h"

#include "borrowing.h"
#include "checkpoint.h"
#include "fields.h"
#include "integer.h"

static const struct lk_class job_class;

static void release_save(void *job)
{
    ckpt_job_free(job);
}

static const struct lk_class save_class = {.name = "ckpt.save", .release = release_save};

/* All that can raise comes first, so that no save starts without holding its tensors. */
void lk_start_job(lua_State *L, int run, int64_t step, ckpt_state *state, uint32_t flags)
{
    const struct lk_resource *resource = lua_touserdata(L, run);
    if (lk_may_be_finalizing(L))
        flags &= ~(uint32_t)CKPT_SAVE_NO_COPY;
    lk_end_borrowing(L, run);
    *(int64_t *)lk_object_new(L, &job_class, sizeof step) = step;
    lua_pushvalue(L, run);
    lk_set_field(L, -2, "_run");
    ckpt_job **job = lk_handle_new(L, &save_class);
    lk_set_field(L, -2, "_save");
    if (flags & CKPT_SAVE_NO_COPY) {
        lk_push_borrowing(L, resource, job);
        lua_pushvalue(L, -1);
        lk_set_field(L, run, "_borrowing");
        lk_set_field(L, -2, "_borrowing");
    }
    lk_check(L, ckpt_run_start_save(resource->pointer, step, state, flags, job, lk_error(L)));
}

static const ckpt_job *check_job(lua_State *L)
{
    luaL_checkudata(L, 1, job_class.name);
    lk_push_field(L, 1, "_save");
    return lk_handle_check(L, lua_gettop(L), &save_class);
}

static int64_t step_of(lua_State *L)
{
    return *(const int64_t *)lua_touserdata(L, 1);
}

static int job_done(lua_State *L)
{
    lua_pushboolean(L, ckpt_job_is_done(check_job(L)));
    return 1;
}

static int job_wait_captured(lua_State *L)
{
    ckpt_job_wait_captured(check_job(L));
    lk_end_borrowing(L, 1);
    return 0;
}

static int job_result(lua_State *L)
{
    const ckpt_job *job = check_job(L);
    lk_end_borrowing(L, 1);
    lk_check(L, ckpt_job_wait(job, lk_error(L)));
    lk_push_field(L, 1, "_run");
    return lk_push_saved(L, lk_handle_if_open(L, -1), step_of(L));
}

static int job_tostring(lua_State *L)
{
    const char *standing = ckpt_job_is_done(check_job(L)) ? "done" : "pending";
    lua_pushfstring(L, "ckpt.Job(step %s, %s)", lk_push_decimal(L, (uint64_t)step_of(L)), standing);
    return 1;
}

static const struct lk_class job_class = {
    .name = "ckpt.Job",
    .methods =
        (const luaL_Reg[]){
            {"done", job_done}, {"result", job_result}, {"wait_captured", job_wait_captured}, {0}},
    .metamethods = (const luaL_Reg[]){{"__tostring", job_tostring}, {0}},
};
