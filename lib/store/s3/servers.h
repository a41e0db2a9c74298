/* What this process has learned of servers: which have answered, and where their buckets are. */
#pragma once

#include "store/s3/settings.h"
#include "store/s3/span.h"

bool server_has_answered(struct span origin);
void server_mark_answered(struct span origin);

/* Leaves `region` alone if none is known. */
void server_find_region(const char *endpoint, struct span bucket, char region[REGION_SIZE]);
void server_set_region(const char *endpoint, struct span bucket, const char region[REGION_SIZE]);
