/* The maximum of some rows, column by column. */
#pragma once

#include "kernels/convert.h"

typedef struct {
    const char *data; /* of row 0, whose floats are adjacent */
    int type;
    int64_t stride, columns;
    const int32_t *list; /* of the rows to take, which goes on for ROWS_AHEAD more */
    int64_t count;
    bool continues; /* the next call takes the same rows' next columns, so those are fetched */
} listed_rows;

enum { ROWS_AHEAD = 16 };

/* The maxima so far, and the number of the row that gave each. Both are used in whole vectors. */
typedef struct {
    float *values;
    int32_t *winners;
    bool started; /* or else the first row replaces them all */
} running_maxima;

/* Dense rows of the results. The values have the type of the rows that are met. */
typedef struct {
    char *values, *winners;
    int winner_type;
} final_maxima;

/* Each row replaces the values that are less than its own, or that its NaN meets. The outcome goes
 * to `final` if that is given, and else back to `running`. */
void challenge_rows(const listed_rows *rows, const running_maxima *running,
                    const final_maxima *final) PER_TARGET(challenge_rows);
