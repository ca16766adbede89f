#include "check/interval.h"

typedef struct Piece {
    double low, high;
} Piece;

Interval interval_anything(evt_type type, double value) {
    const TypeInfo *info = &type_table[type];
    if (type_is_float(type))
        return (Interval){value, -INFINITY, INFINITY, .allows_nan = 1};
    return (Interval){value, info->lowest, info->highest};
}

void interval_include(Interval *interval, double low, double high) {
    if (low > high)
        return;
    if (interval->low > interval->high) {
        interval->low = low;
        interval->high = high;
        return;
    }
    Piece pieces[3] = {{interval->low, interval->high}};
    int count = 1;
    if (interval_has_gap(interval)) {
        pieces[0].high = interval->gap_low;
        pieces[count++] = (Piece){interval->gap_high, interval->high};
    }
    int place = count++;
    for (; place > 0 && pieces[place - 1].low > low; place--)
        pieces[place] = pieces[place - 1];
    pieces[place] = (Piece){low, high};

    *interval = (Interval){interval->value, pieces[0].low, pieces[0].high, .allows_nan = interval->allows_nan};
    for (int i = 1; i < count; i++) {
        if (pieces[i].low - interval->high > interval->gap_high - interval->gap_low) {
            interval->gap_low = interval->high;
            interval->gap_high = pieces[i].low;
        }
        interval->high = fmax(interval->high, pieces[i].high);
    }
}
