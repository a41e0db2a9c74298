/* What a save with `copy = false` borrows, until it has captured that. */
#include "borrowing.h"

#include "element.h"
#include "fields.h"
#include "tensor.h"

/*
 * What a call held and used, kept for a save that reads it later. The run and the Job both refer to
 * its handle. That is newer than all it holds, and Lua finalizes the newest first, so it waits for
 * the capture before the finalizer of a wrapped tensor's owner can free the memory.
 */
struct borrowing {
    ckpt_job *const *job;
    size_t count;
    struct lk_resource *used[];
};

static void release_borrowing(void *pointer)
{
    struct borrowing *borrowing = pointer;
    if (*borrowing->job)
        ckpt_job_wait_captured(*borrowing->job);
    while (borrowing->count)
        lk_resource_leave(borrowing->used[--borrowing->count]);
}

static const struct lk_class borrowing_class = {.name = "ckpt.borrowing",
                                                .release = release_borrowing};

static void push_all_borrowings(lua_State *L)
{
    lk_push_singleton(L, "ckpt.borrowings", lk_push_weak_set);
}

/* The run is left out, so that closing it frees it. */
void lk_push_borrowing(lua_State *L, const struct lk_resource *run, ckpt_job *const *job)
{
    lk_push_held(L);
    const int held = lua_gettop(L), slots = (int)lua_rawlen(L, held);
    struct borrowing *borrowing =
        lk_scratch_array(L, 1, sizeof *borrowing + slots * sizeof(void *));
    struct borrowing **handle = lk_handle_new(L, &borrowing_class);
    lua_pushvalue(L, held);
    lk_set_field(L, -2, "_held");
    borrowing->job = job;
    for (int slot = 1; slot <= slots; slot++) {
        lua_rawgeti(L, held, slot);
        struct lk_resource *resource = lua_islightuserdata(L, -1) ? lua_touserdata(L, -1) : NULL;
        if (resource && resource != run) {
            resource->users++;
            borrowing->used[borrowing->count++] = resource;
        }
        lua_pop(L, 1);
    }
    *handle = borrowing;
    lua_remove(L, held);
    push_all_borrowings(L);
    lua_pushvalue(L, -2);
    lua_pushboolean(L, true);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

/* Waits for the capture, and lets go of what the borrowing on top of the stack holds. */
static void finish(lua_State *L)
{
    lk_resource_close(lua_touserdata(L, -1));
    lua_pushnil(L);
    lk_set_field(L, -2, "_held");
}

void lk_end_borrowing(lua_State *L, int holder)
{
    lk_push_field(L, holder, "_borrowing");
    if (!lua_isnil(L, -1))
        finish(L);
    lua_pop(L, 1);
}

/* Whether the open borrowing on top of the stack has a tensor that may share memory with `view`. */
static bool borrows(lua_State *L, const ckpt_tensor *view)
{
    bool found = false;
    lk_push_field(L, -1, "_held");
    for (int slot = (int)lua_rawlen(L, -1); slot > 0 && !found; slot--) {
        lua_rawgeti(L, -1, slot);
        const struct lk_tensor *tensor = luaL_testudata(L, -1, LK_TENSOR_CLASS);
        found = tensor && lk_may_overlap(tensor->view, view);
        lua_pop(L, 1);
    }
    lua_pop(L, 1);
    return found;
}

void lk_wait_for_borrowers(lua_State *L, const ckpt_tensor *view)
{
    push_all_borrowings(L);
    for (lua_pushnil(L); lua_next(L, -2);) {
        lua_pop(L, 1);
        const struct lk_resource *borrowing = lua_touserdata(L, -1);
        if (!borrowing->closed && borrows(L, view))
            finish(L);
    }
    lua_pop(L, 1);
}
