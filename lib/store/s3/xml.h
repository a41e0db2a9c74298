/* As much of XML as S3 speaks. Reading allocates nothing, and refuses DTDs and deep nesting. */
#pragma once

#include "base/text.h"
#include "store/s3/span.h"

struct element {
    struct span name; /* without any prefix */
    struct span content;
};

/* False unless the whole document is well formed, so one that was cut short is never read. */
bool xml_root(struct span document, struct element *root);

bool xml_is(struct element element, const char *name);

/* Takes the next element from `rest`, which starts as its parent's content. */
bool xml_next(struct span *rest, struct element *child);

/* The text of the first child called `name`. False, and "", if it is absent, bad or too long. */
bool xml_text(struct element parent, const char *name, char *string, size_t size);

/* Adds `string` as the content of an element. */
void xml_add_escaped(struct text *text, const char *string);
