/* Guessing which word a person meant to type. */
#include "spelling.h"

#include <ctype.h>
#include <string.h>

enum { MAX_WORD = 31, MAX_EDITS = 2 };

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Counts insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t cost[MAX_WORD + 1][MAX_WORD + 1] = {{0}};
    for (size_t i = 0; i <= MAX_WORD; i++)
        cost[i][0] = cost[0][i] = i;
    for (size_t i = 1; i <= a_length; i++) {
        for (size_t j = 1; j <= b_length; j++) {
            size_t replace = cost[i - 1][j - 1] + (tolower((unsigned char)a[i - 1]) != b[j - 1]);
            cost[i][j] = least(replace, least(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = least(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a_length][b_length];
}

void spelling_consider(struct spelling *spelling, const char *word)
{
    size_t length = strlen(word);
    if (length > MAX_WORD || spelling->length > MAX_WORD)
        return;

    size_t distance = edit_distance(spelling->typed, spelling->length, word, length);
    size_t dashes = strspn(spelling->typed, "-");
    /* Part of the word, as in "insp" or "--best", is as good as one slip. */
    if (spelling->length >= dashes + 3 &&
        memmem(word, length, spelling->typed + dashes, spelling->length - dashes))
        distance = least(distance, 1);

    if (distance <= MAX_EDITS && distance < spelling->length &&
        (!spelling->nearest || distance < spelling->distance)) {
        spelling->nearest = word;
        spelling->distance = distance;
    }
}
