/* Readers of more files than the process may have open. */
#include "reading.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

enum { DESCRIPTORS = 64, SHARDS = 100 };

#define LAST_SHARD "model-00100-of-00100.safetensors"

/* One shard for each tensor. The last is large enough for threads and direct reads. */
static ckpt_dict *save_model(const char *path, uint64_t seed, uint32_t flags)
{
    ckpt_dict *dict = ckpt_dict_new();
    for (int i = 1; i <= SHARDS; i++) {
        char name[16];
        snprintf(name, sizeof name, "t%d", i);
        add_owned(dict, TENSOR(name, CKPT_U8, i < SHARDS ? 100 : 5000000), seed + (uint64_t)i);
    }
    assert_ok(ckpt_dict_save(dict, path,
                             OPTIONS(.flags = flags | CKPT_NO_SYNC, .max_shard_size = 1), &err));
    return dict;
}

static void every_way_of_reading_gives_the_saved_bytes(void **state)
{
    (void)state;
    ckpt_dict *saved = save_model(".", 1, 0), *mapped = NULL;
    for (int32_t mode = CKPT_IO_AUTO; mode <= CKPT_IO_BUFFERED; mode++)
        assert_holds(".", OPTIONS(.io_mode = mode), saved);
    ckpt_reader *reader = open_reader(".", NULL);
    assert_ok(ckpt_reader_map(reader, &mapped, &err));
    ckpt_reader_free(reader);
    assert_true(same_tensors(saved, mapped));
    ckpt_dict_free(mapped);

    ckpt_dict_free(save_model("small.ckptz", 1, CKPT_COMPRESS));
    assert_holds("small.ckptz.index.json", NULL, saved);
    ckpt_dict_free(saved);
}

static void a_change_of_folder_does_not_lose_the_files(void **state)
{
    (void)state;
    ckpt_dict *saved = save_model(".", 1, 0), *loaded = NULL;
    ckpt_reader *reader = open_reader(".", NULL);
    assert_int_equal(mkdir("elsewhere", 0777), 0);
    assert_int_equal(chdir("elsewhere"), 0);
    ckpt_status status = ckpt_reader_load(reader, &loaded, &err);
    assert_int_equal(chdir(".."), 0);
    assert_ok(status);
    assert_true(same_tensors(saved, loaded));
    ckpt_reader_free(reader);
    ckpt_dict_free(loaded);
    ckpt_dict_free(saved);
}

static void assert_refuses(ckpt_reader *reader)
{
    ckpt_dict *dict = NULL;
    assert_fails(ckpt_reader_load(reader, &dict, &err), CKPT_IO, "changed or removed");
    assert_fails(ckpt_reader_map(reader, &dict, &err), CKPT_IO, "changed or removed");
}

static void a_replaced_file_is_an_error_even_without_checksums(void **state)
{
    (void)state;
    ckpt_dict_free(save_model(".", 1, CKPT_NO_CHECKSUM));
    ckpt_reader *reader = open_reader(".", NULL);
    ckpt_dict_free(save_model(".", 1000, CKPT_NO_CHECKSUM));
    assert_refuses(reader);
    ckpt_reader_free(reader);
}

static void so_is_one_that_keeps_its_inode_size_and_time_or_is_gone(void **state)
{
    (void)state;
    struct stat before, after;
    ckpt_dict_free(save_model(".", 1, CKPT_NO_CHECKSUM));
    ckpt_reader *reader = open_reader(".", NULL);
    assert_int_equal(stat(LAST_SHARD, &before), 0);
    flip_bit(LAST_SHARD, -1);
    const struct timespec times[] = {before.st_atim, before.st_mtim};
    do { /* until the filesystem's clock has ticked */
        assert_int_equal(utimensat(AT_FDCWD, LAST_SHARD, times, 0), 0);
        assert_int_equal(stat(LAST_SHARD, &after), 0);
    } while (memcmp(&after.st_ctim, &before.st_ctim, sizeof after.st_ctim) == 0);
    assert_refuses(reader);

    assert_int_equal(unlink(LAST_SHARD), 0);
    assert_refuses(reader);
    assert_int_equal(mkfifo(LAST_SHARD, 0666), 0);
    assert_refuses(reader);
    ckpt_reader_free(reader);
}

static void a_reader_of_one_file_holds_on_to_it_beside_a_reader_of_many(void **state)
{
    (void)state;
    ckpt_dict_free(save_model(".", 1, 0));
    ckpt_reader *many = open_reader(".", NULL), *one = open_reader(LAST_SHARD, NULL);
    assert_int_equal(unlink(LAST_SHARD), 0);
    ckpt_dict *loaded = NULL;
    assert_ok(ckpt_reader_load(one, &loaded, &err));
    ckpt_dict_free(loaded);
    ckpt_reader_free(one);
    ckpt_reader_free(many);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_way_of_reading_gives_the_saved_bytes),
        TEST(a_change_of_folder_does_not_lose_the_files),
        TEST(a_replaced_file_is_an_error_even_without_checksums),
        TEST(so_is_one_that_keeps_its_inode_size_and_time_or_is_gone),
        TEST(a_reader_of_one_file_holds_on_to_it_beside_a_reader_of_many),
    };
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}) != 0)
        return 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
