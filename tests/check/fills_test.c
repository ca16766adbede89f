#include "harness/gemm_job.h"
#include "harness/scoped.h"
#include "interp/interpret.h"

#include <math.h>

ScopedTest(fills, scalars_are_neither_zero_nor_one_and_differ) {
    static const char *const types[] = {"f32", "f16", "bf16", "e4m3", "e5m2", "i32", "i8", "u8", "i4"};
    for (int i = 0; i < COUNT_OF(types); i++) {
        const char *text = scope_printf(scope, "a: %s; b: %s; D = a * accum + b", types[i], types[i]);
        GemmJob job = gemm_job(scope, text, EVT_F16, (GemmSize){2, 2, 2});
        for (int run = 0; run < 40 * FILL_COUNT; run++) {
            gemm_job_fill(scope, &job, (Fill)(run % FILL_COUNT), (uint64_t)run / FILL_COUNT);
            double a = element_at(gemm_job_tensor(&job, "a"), 0), b = element_at(gemm_job_tensor(&job, "b"), 0);
            cr_expect(a != 0 && fabs(a) != 1 && isfinite(a), "%s, run %d: %g", types[i], run, a);
            cr_expect(a != b || run % FILL_COUNT == FILL_UNIFORM, "%s, run %d: both are %g", types[i], run, a);
        }
    }
}

ScopedTest(fills, keep_accum_where_activations_are_not_flat) {
    static const evt_type types[] = {EVT_F32, EVT_F16, EVT_BF16, EVT_E4M3, EVT_E5M2};
    static const Fill fills[] = {FILL_INTEGER, FILL_SPARSE, FILL_UNIFORM, FILL_GAUSSIAN, FILL_IDENTITY};
    for (int type = 0; type < COUNT_OF(types); type++)
        for (int fill = 0; fill < COUNT_OF(fills); fill++)
            for (int64_t k = 1; k <= 4096; k *= 16) {
                GemmJob job = gemm_job(scope, "R = sqrt(mean(accum * accum))", types[type], (GemmSize){12, 12, k});
                gemm_job_fill(scope, &job, fills[fill], 3);
                dag_interpret(scope, job.dag, job.arguments);
                double size = element_at(gemm_job_tensor(&job, "R"), 0);
                cr_expect(size > 0.25 && size < 5, "%s, %s, k = %d: %g", type_name(types[type]),
                          fill_names[fills[fill]], (int)k, size);
            }
}

ScopedTest(fills, offsets_make_uneven_groups_however_they_are_computed) {
    static const char *const offsets[][2] = {
        {"e: i32[8]", "e"},
        {"e: i64[9]", "e[1:]"},
        {"e: i32[8]; s: i32", "e - s"},
        {"e: u8[8]", "e * 16"},
        {"e: i32[8]", "e[::-1] + 500"},
        {"e: i32[8]", "size(0, A) - e"},
        {"e: i32[3, 8]; s: i32", "e[s]"},
        {"e: i32[8]", "sum(where(index(0, e) <= index(0, e)[:, None], e, 0), dim=1)"},
    };
    for (int row = 0; row < COUNT_OF(offsets); row++) {
        const char *text = scope_printf(scope, "%s; D = matmul(A, B, offsets=%s)", offsets[row][0], offsets[row][1]);
        GemmJob job = gemm_job(scope, text, EVT_F16, (GemmSize){1600, 1, 1, 0, 8});
        gemm_job_fill(scope, &job, FILL_GAUSSIAN, 0);
        const int64_t *ends = dag_interpret_ends(scope, job.dag, job.arguments);
        int usual = 0;
        for (int group = 0; group < 8; group++) {
            int64_t length = ends[group] - (group ? ends[group - 1] : 0);
            cr_expect(length > 50 && length < 600, "%s: group %d has %d rows", text, group, (int)length);
            usual += length == 200;
        }
        cr_expect(ends[7] >= 1597 && usual < 4, "%s", text);
    }
}

ScopedTest(fills, a_default_check_meets_every_kind_of_offset) {
    static const Fill fills[] = {FILL_INTEGER, FILL_SPARSE, FILL_SPECIAL};
    GemmJob job = gemm_job(scope, "D = matmul(A, B, offsets=ends)", EVT_F16, (GemmSize){1, 1, 500});
    const evt_tensor *ends = gemm_job_tensor(&job, "ends");
    bool empty = false, unaligned = false, is_short = false, falls = false, negative = false, too_large = false;
    for (int run = 0; run < 2 * COUNT_OF(fills); run++) {
        gemm_job_fill(scope, &job, fills[run / 2], (uint64_t)run % 2);
        for (int group = 0; group < 8; group++) {
            double end = element_at(ends, group), before = group ? element_at(ends, group - 1) : 0;
            empty |= end == before;
            unaligned |= fmod(end, 2) == 1;
            falls |= group > 0 && end < before;
            negative |= end < 0;
            too_large |= end > 500;
        }
        is_short |= element_at(ends, 7) > 250 && element_at(ends, 7) < 500;
    }
    cr_expect(empty && unaligned && is_short && falls && negative && too_large);
}

ScopedTest(fills, class_targets_name_a_column) {
    GemmJob job = gemm_job(scope, "t: i32[m]; S = sum(where(index(-1) == t[:, None], accum, 0.0), dim=-1)", EVT_F16,
                           (GemmSize){64, 5000, 1});
    for (Fill fill = 0; fill < FILL_COUNT; fill++) {
        gemm_job_fill(scope, &job, fill, 1);
        double least = INFINITY, greatest = -INFINITY;
        for (int at = 0; at < 64; at++) {
            least = fmin(least, element_at(gemm_job_tensor(&job, "t"), at));
            greatest = fmax(greatest, element_at(gemm_job_tensor(&job, "t"), at));
        }
        cr_expect(least >= 0 && least < 1000 && greatest > 4000 && greatest < 5000, "%s", fill_names[fill]);
    }
}

ScopedTest(fills, another_seed_gives_other_data) {
    GemmJob first = gemm_job(scope, "D = accum", EVT_F16, (GemmSize){8, 8, 8});
    GemmJob second = gemm_job(scope, "D = accum", EVT_F16, (GemmSize){8, 8, 8});
    for (Fill fill = 0; fill < FILL_COUNT; fill++) {
        gemm_job_fill(scope, &first, fill, 4);
        gemm_job_fill(scope, &second, fill, 5);
        cr_expect_arr_neq(first.arguments[ARGUMENT_B].data, second.arguments[ARGUMENT_B].data, 128, "%s",
                          fill_names[fill]);
    }
}

ScopedTest(fills, indices_lie_within_their_axis_and_slots_differ) {
    enum { COUNT = 64, EXTENT = 100 };
    GemmJob job = gemm_job(scope, "p: i32[m]; s: i64[m]; T: f32[100, 1]; K: f16[100, n]; K[s] = accum * T[p]", EVT_F16,
                           (GemmSize){COUNT, 8, 1});
    for (Fill fill = 0; fill < FILL_COUNT; fill++) {
        gemm_job_fill(scope, &job, fill, 1);
        for (const char *name = "ps"; *name; name++) {
            int uses[EXTENT] = {0}, outside = 0, distinct = 0;
            for (int at = 0; at < COUNT; at++) {
                double place = element_at(gemm_job_tensor(&job, (char[]){*name, 0}), at);
                if (place >= 0 && place < EXTENT)
                    distinct += !uses[(int)place]++;
                else
                    outside++;
            }
            cr_expect(fill == FILL_SPECIAL ? outside > 0 : outside <= 3 * (fill == FILL_SPARSE), "%s",
                      fill_names[fill]);
            cr_expect_gt(distinct, COUNT / 3, "%s", fill_names[fill]);
            cr_expect_eq(distinct + outside == COUNT, *name == 's' && fill != FILL_SPECIAL, "%s", fill_names[fill]);
        }
    }
}
