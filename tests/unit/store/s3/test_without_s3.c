/* A build without the feature s3, such as those of ./dev test portability. */
#include "libckpt/store.h"
#include "support.h"

static void a_request_says_how_to_get_s3(void **state)
{
    (void)state;
    ckpt_store_request request = {sizeof request, .url = "s3://bucket/key"};
    assert_fails(ckpt_store_get(&request, &err), CKPT_INVALID, "-Ds3=enabled");
    assert_fails(ckpt_store_list(&request, &err), CKPT_INVALID, "-Ds3=enabled");
    assert_fails(ckpt_store_remove(&request, &err), CKPT_INVALID, "-Ds3=enabled");
}

int main(void)
{
    const struct CMUnitTest tests[] = {TEST(a_request_says_how_to_get_s3)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
