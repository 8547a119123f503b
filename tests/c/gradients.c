/* Gradient sets. */
#include <math.h>
#include <pthread.h>

#include "check.h"

#define OPTIONS(...)                                                                               \
    (&(ringfold_gradient_options){.struct_size = sizeof(ringfold_gradient_options), __VA_ARGS__})

enum { TENSORS = 4, COUNT_MAX = 70001 };

static const ringfold_tensor tensors[TENSORS] = {
    {"large", COUNT_MAX, RINGFOLD_F32},
    {"small", 3, RINGFOLD_F32},
    {"empty", 0, RINGFOLD_F32},
    {"medium", 1000, RINGFOLD_F32},
};

static ringfold_group *group;
static ringfold_gradients *set;
static int rank;

static void begin(const ringfold_gradient_options *options) {
    group = join();
    rank = ringfold_rank(group);
    REQUIRE_OK(ringfold_gradients_create(group, tensors, TENSORS, options, &set));
}

static void end(void) {
    REQUIRE_OK(ringfold_barrier(group));
    REQUIRE_OK(ringfold_gradients_free(set));
    REQUIRE_OK(ringfold_finalize(group));
}

static float *home(size_t tensor) {
    void *data;
    REQUIRE_OK(ringfold_gradients_data(set, tensor, &data));
    REQUIRE((uintptr_t)data % 64 == 0);
    return data;
}

/* Gradients and results are small multiples of one pattern, so that all sums are exact. */
static float *fill(float *data, size_t tensor, float times) {
    for (size_t i = 0; i < tensors[tensor].count; i++) data[i] = times * (float)(i + tensor + 1);
    return data;
}

static bool holds(const float *data, size_t tensor, float times) {
    for (size_t i = 0; i < tensors[tensor].count; i++)
        if (data[i] != times * (float)(i + tensor + 1)) return false;
    return true;
}

static void a_whole_step_gives(float times) {
    for (size_t t = 0; t < TENSORS; t++) {
        fill(home(t), t, rank + 1);
        REQUIRE_OK(ringfold_gradients_ready(set, t, NULL));
    }
    REQUIRE_OK(ringfold_gradients_wait_all(set));
    for (size_t t = 0; t < TENSORS; t++) REQUIRE(holds(home(t), t, times));
}

static void *mark_and_wait(void *tensor) {
    size_t t = (const ringfold_tensor *)tensor - tensors;
    /* Ranks differ in which tensors lie in the fused buffer. This memory is not even aligned. */
    char *own = (t + rank) % 2 ? malloc(4 * COUNT_MAX + 1) : NULL;
    size_t bytes = 4 * tensors[t].count;
    fill(home(t), t, rank + 1);
    if (own) memcpy(own + 1, home(t), bytes);
    REQUIRE_OK(ringfold_gradients_ready(set, t, own ? own + 1 : NULL));
    REQUIRE_OK(ringfold_gradients_wait(set, t));
    if (own) memcpy(home(t), own + 1, bytes);
    REQUIRE(holds(home(t), t, 6));
    free(own);
    return NULL;
}

static void threads_mark_and_wait_wherever_the_tensors_lie(void) {
    begin(NULL);
    REQUIRE(holds(home(0), 0, 0));
    for (int step = 0; step < 5; step++) {
        pthread_t threads[TENSORS];
        for (size_t t = 0; t < TENSORS; t++) {
            void *tensor = (void *)&tensors[(t + rank + step) % TENSORS];
            REQUIRE(pthread_create(&threads[t], NULL, mark_and_wait, tensor) == 0);
        }
        for (size_t t = 0; t < TENSORS; t++) REQUIRE(pthread_join(threads[t], NULL) == 0);
    }
    end();
}

static void passes_accumulate_and_the_result_is_scaled(void) {
    static float values[COUNT_MAX], own[COUNT_MAX];
    begin(OPTIONS(.passes = 2, .average = true, .prescale = 3, .postscale = 0.5, .chunk_bytes = 65536));
    for (int step = 0; step < 2; step++) {
        for (int pass = 0; pass < 2; pass++) {
            for (size_t t = 0; t < TENSORS; t++) {
                float *data = t == 0 ? own : NULL;
                /* Rank 0 skips both passes, rank 1 the first, and rank 2 neither. */
                REQUIRE_OK(rank + pass < 2
                               ? ringfold_gradients_skip(set, t, data)
                               : ringfold_gradients_add(set, t, data, fill(values, t, rank)));
            }
        }
        REQUIRE_OK(ringfold_gradients_wait_all(set));
        for (size_t t = 0; t < TENSORS; t++) REQUIRE(holds(t == 0 ? own : home(t), t, 2.5));
    }
    end();
}

static void a_result_arrives_only_once_all_ranks_have_marked(void) {
    begin(OPTIONS(.compression = RINGFOLD_BF16));
    bool arrived = true;
    fill(home(1), 1, rank + 1);
    for (int turn = 0; turn < 2; turn++) {
        for (size_t t = 0; t < TENSORS && turn == (rank > 0); t++)
            REQUIRE_OK(ringfold_gradients_ready(set, t, NULL));
        if (rank == 0 && turn == 0) {
            REQUIRE_OK(ringfold_gradients_test(set, 1, &arrived));
            REQUIRE(!arrived);
        }
        REQUIRE_OK(ringfold_barrier(group));
    }
    do REQUIRE_OK(ringfold_gradients_test(set, 1, &arrived));
    while (!arrived);
    REQUIRE_OK(ringfold_gradients_wait_all(set));
    REQUIRE(holds(home(1), 1, 6));
    end();
}

static void ranks_that_are_out_of_data_follow_the_others(void) {
    static float own[COUNT_MAX];
    const float means[] = {2, 2.5, 3};
    begin(OPTIONS(.uneven = true, .average = true));
    int step = 0;
    for (; step <= rank; step++) a_whole_step_gives(means[step]);
    void *places[TENSORS] = {own};
    for (bool stepped;; step++) {
        REQUIRE_OK(ringfold_gradients_idle(set, rank == 0 ? places : NULL, &stepped));
        if (!stepped) break;
        REQUIRE(step < 3 && holds(rank == 0 ? own : home(0), 0, means[step]));
        REQUIRE(holds(home(3), 3, means[step]));
    }
    REQUIRE(step == 3);
    end();
}

static void a_step_that_fails_can_be_run_again(void) {
    begin(OPTIONS(.timeout_ms = 1000));
    for (size_t t = 0; t < TENSORS; t++)
        if (rank != 1 || t != 3) REQUIRE_OK(ringfold_gradients_ready(set, t, NULL));
    REQUIRE(ringfold_gradients_wait_all(set) == RINGFOLD_TIMEOUT);
    REQUIRE(rank != 1 || strstr(ringfold_last_error(), "medium"));
    REQUIRE_OK(ringfold_recover(group, NULL));
    a_whole_step_gives(6);
    end();
}

static void sets_that_differ_name_the_tensor(void) {
    group = join();
    ringfold_tensor ours[] = {tensors[1], {"odd one", ringfold_rank(group) == 2 ? 5 : 4, RINGFOLD_I8}};
    REQUIRE_OK(ringfold_gradients_create(group, ours, 2, NULL, &set));
    ringfold_status status = ringfold_gradients_ready(set, 0, NULL);
    if (status == RINGFOLD_OK) status = ringfold_gradients_ready(set, 1, NULL);
    if (status == RINGFOLD_OK) status = ringfold_gradients_wait_all(set);
    REQUIRE_ERROR(status, RINGFOLD_MISMATCH, "odd one");
    /* A set may outlive its group. */
    REQUIRE_OK(ringfold_finalize(group));
    REQUIRE(ringfold_gradients_ready(set, 0, NULL) != RINGFOLD_OK);
    REQUIRE_OK(ringfold_gradients_free(set));
}

static void bad_arguments_are_refused_and_break_nothing(void) {
    begin(NULL);
    ringfold_gradients *other = NULL;
    ringfold_status invalid = RINGFOLD_INVALID_ARGUMENT;
    struct {
        ringfold_tensor tensor;
        const ringfold_gradient_options *options;
        const char *reason;
    } cases[] = {
        {{NULL, 1, RINGFOLD_F32}, NULL, "in tensor 0: the name is a null pointer"},
        {{"t", 1, 0}, NULL, "0 is not a ringfold_dtype"},
        {{"t", 1, RINGFOLD_BOOL}, NULL, "bool"},
        {{"huge", SIZE_MAX, RINGFOLD_F32}, NULL, "too large"},
        {{"t", 1, RINGFOLD_I32}, OPTIONS(.average = true), "i32"},
        {tensors[1], &(ringfold_gradient_options){.average = true}, "struct_size is 0"},
        {tensors[1], OPTIONS(.compression = RINGFOLD_I8), "compression is 5"},
        {tensors[1], OPTIONS(.prescale = INFINITY), "finite"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        REQUIRE_ERROR(ringfold_gradients_create(group, &cases[i].tensor, 1, cases[i].options, &other),
                      invalid, cases[i].reason);
    REQUIRE_ERROR(ringfold_gradients_create(NULL, tensors, 1, NULL, &other), invalid, "null");
    REQUIRE_ERROR(ringfold_gradients_create(group, NULL, 1, NULL, &other), invalid, "null");
    REQUIRE_ERROR(ringfold_gradients_create(group, tensors, 1, NULL, NULL), invalid, "null");
    REQUIRE(other == NULL);

    void *data = NULL;
    bool answer;
    REQUIRE_ERROR(ringfold_gradients_data(set, TENSORS, &data), invalid, "4");
    REQUIRE_ERROR(ringfold_gradients_ready(set, TENSORS, NULL), invalid, "4");
    REQUIRE_ERROR(ringfold_gradients_test(set, TENSORS, &answer), invalid, "4");
    REQUIRE_ERROR(ringfold_gradients_wait(set, TENSORS), invalid, "4");
    REQUIRE_ERROR(ringfold_gradients_data(set, 0, NULL), invalid, "null");
    REQUIRE_ERROR(ringfold_gradients_add(set, 0, NULL, NULL), invalid, "null");
    REQUIRE_ERROR(ringfold_gradients_test(set, 0, NULL), invalid, "null");
    REQUIRE_ERROR(ringfold_gradients_idle(set, NULL, &answer), invalid, "uneven");
    REQUIRE_ERROR(ringfold_gradients_skip(NULL, 0, NULL), invalid, "null");
    REQUIRE_ERROR(ringfold_gradients_wait_all(NULL), invalid, "null");
    REQUIRE_OK(ringfold_gradients_free(NULL));
    REQUIRE(data == NULL);
    a_whole_step_gives(6);

    for (size_t t = 0; t < TENSORS; t++) REQUIRE_OK(ringfold_gradients_ready(set, t, NULL));
    REQUIRE_ERROR(ringfold_gradients_ready(set, 1, NULL), invalid, "small");
    REQUIRE_OK(ringfold_gradients_wait_all(set));
    REQUIRE(holds(home(1), 1, 18));
    end();
}

int main(void) {
    threads_mark_and_wait_wherever_the_tensors_lie();
    passes_accumulate_and_the_result_is_scaled();
    a_result_arrives_only_once_all_ranks_have_marked();
    ranks_that_are_out_of_data_follow_the_others();
    a_step_that_fails_can_be_run_again();
    sets_that_differ_name_the_tensor();
    bad_arguments_are_refused_and_break_nothing();
    puts("all cases passed");
    return 0;
}
