/* ringfold: allreduce, broadcast and barrier between the processes of a training job.
 *
 *     ringfold_group *group;
 *     ringfold_init(&group);
 *     ringfold_broadcast(group, weights, count, RINGFOLD_F32, 0);
 *     ringfold_allreduce(group, gradients, gradients, count, RINGFOLD_F32, RINGFOLD_AVG);
 *     ringfold_barrier(group);
 *     ringfold_finalize(group);
 *
 * ringfold_start makes every other operation, and any that should run in the background. The
 * ringfold_gradients functions reduce a model's tensors while its backward pass is still running.
 *
 * Conventions
 * - A function that returns a ringfold_status has succeeded only if that is RINGFOLD_OK.
 *   Otherwise ringfold_last_error says why, and no handle or pointer has been written.
 * - Every rank makes the same collective calls in the same order, with the same count, type,
 *   reduction and root. Where they differ, the result is RINGFOLD_MISMATCH.
 * - A collective that fails, even for an invalid argument, breaks the group on all ranks. Its
 *   output is undefined, nothing writes to its buffers afterwards, and later calls fail at once
 *   until ringfold_recover.
 * - One thread at a time makes calls on a group. A second is refused, and its call does not count.
 *   Any thread may abort the group or ask about it.
 * - A buffer holds `count` elements, and may be null if that is 0. Strings are UTF-8 and are not
 *   kept after the call.
 * - In a forked child, the collectives of inherited groups fail and the parent is not affected.
 */

#ifndef RINGFOLD_H
#define RINGFOLD_H

/* Generated from api/src/c by `cargo run -p ringfold-tests --example header`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Tensors that are summed over the ranks once a step, while the program is still computing. Any
// threads may call a set at once.
typedef struct ringfold_gradients ringfold_gradients;

// One rank's handle on a group.
typedef struct ringfold_group ringfold_group;

// A call that has been started.
typedef struct ringfold_request ringfold_request;

// What a function did. Later releases may add values.
typedef int32_t ringfold_status;

// The type of a buffer's elements. A buffer need not be aligned.
typedef int32_t ringfold_dtype;

// How the ranks' elements are combined.
typedef int32_t ringfold_op;

// What a call did to the membership. It never grows. A function that takes one also takes null.
typedef struct {
  // The group's epoch after the call.
  uint64_t epoch;
  // Whether that is a new one. If so, ranks may have moved, and state should be synchronised.
  bool changed;
  // Whether this rank is no longer in the group.
  bool detached;
} ringfold_change;

// One array of the state that `ringfold_sync_state` copies. It never grows.
typedef struct {
  // Where it starts.
  void *data;
  // The number of its elements.
  size_t count;
  // Their type.
  ringfold_dtype dtype;
} ringfold_state_part;

// Settings that override the environment. Zero it, then set `struct_size` and what you need.
typedef struct {
  // `sizeof(ringfold_options)`, which lets later releases add fields.
  size_t struct_size;
  // This rank, from 0. It is used only if `size` is not 0.
  int rank;
  // The number of ranks.
  int size;
  // Where the ranks meet: `HOST:PORT`, or `unix:NAME` within one host. If nothing listens there,
  // rank 0 does.
  const char *coordinator;
  // The text that all ranks, and nobody else, know.
  const char *secret;
  // Any other settings, such as `"timeout=30s"`, and then a null pointer. A setting's name is
  // that of its variable in lower case, without `RINGFOLD_`.
  const char *const *settings;
} ringfold_options;

// What carries data between two ranks. Later releases may add values.
typedef int32_t ringfold_transport;

// What a `ringfold_call` does. Some buffers have a part for each rank, end to end in rank order.
typedef int32_t ringfold_operation;

// One array of a list. It never grows.
typedef struct {
  // Where it starts.
  void *data;
  // The number of its elements.
  size_t count;
} ringfold_array;

// An operation, with its buffers and options. Zero it, then set `struct_size`, `operation` and what
// that needs. A buffer that this rank does not use is ignored.
typedef struct {
  // `sizeof(ringfold_call)`, which lets later releases add fields.
  size_t struct_size;
  // What it does.
  ringfold_operation operation;
  // The type of all its elements.
  ringfold_dtype dtype;
  // The reduction. 0 means `RINGFOLD_SUM`.
  ringfold_op op;
  // The root, or the other rank of a send or a receive.
  int peer;
  // It is only read, except where the output lies in it. To work in place, the two are the same
  // buffer, or the smaller is this rank's part of the larger. An all-to-all cannot.
  const void *input;
  // The number of elements in the whole input.
  size_t input_count;
  // Where the result goes.
  void *output;
  // The number of elements in the whole output.
  size_t output_count;
  // The count of each rank's part of the input: in a reduce-scatter, in an all-to-all, or at the
  // root of a scatter. If null, the parts are equal.
  const size_t *input_parts;
  // The count of each rank's part of the output: in an all-gather, in an all-to-all, or at the
  // root of a gather. If null, the parts are equal.
  const size_t *output_parts;
  // The length of each of those two lists that is not null: the number of ranks.
  size_t parts_count;
  // The arrays of `RINGFOLD_ALLREDUCE_LIST`.
  const ringfold_array *list;
  // How many there are.
  size_t list_count;
  // Multiplies the result of a floating-point reduction: after an average's division, and before
  // f16 and bf16 are rounded. 0 means 1.
  double scale;
  // For buffers on a GPU: a `cudaStream_t`, or null for the default one. The call comes after the
  // work on it, and later work there sees the result. A call that fails lets the stream go on.
  void *stream;
  // How long the call may wait for the other ranks. 0 means the group's timeout.
  uint64_t timeout_ms;
} ringfold_call;

// One tensor of a gradient set. It never grows.
typedef struct {
  // What errors call it. No other tensor of the set has the same name.
  const char *name;
  // The number of its elements.
  size_t count;
  // Their type, which is not `RINGFOLD_BOOL`.
  ringfold_dtype dtype;
} ringfold_tensor;

// What a gradient set computes. Zero it, which means a plain sum, then set `struct_size` and what
// you need. All ranks give the same options, except for `prescale`, `passes` and `timeout_ms`.
typedef struct {
  // `sizeof(ringfold_gradient_options)`, which lets later releases add fields.
  size_t struct_size;
  // Divides the sum by the number of ranks that are not idle; not by the number of passes.
  bool average;
  // Lets ranks run out of data at different steps: see `ringfold_gradients_idle`.
  bool uneven;
  // How many times each tensor is marked in a step. Only the last starts its exchange. 0 means 1.
  uint32_t passes;
  // `RINGFOLD_BF16` or `RINGFOLD_F16` to send f32 tensors between hosts in that type, or 0.
  ringfold_dtype compression;
  // Multiplies this rank's gradients before they are summed. 0 means 1, so pass -0.0 for zero.
  double prescale;
  // Multiplies the result. 0 means 1.
  double postscale;
  // How much is exchanged at a time. 0 means the default for the group's transports.
  size_t chunk_bytes;
  // How long a step may wait. 0 means the group's timeout.
  uint64_t timeout_ms;
} ringfold_gradient_options;

// What a rank has done since it joined, in the whole group and all of its subgroups together. Zero
// it, then set `struct_size`.
typedef struct {
  // `sizeof(ringfold_counters)`, which lets later releases add fields.
  size_t struct_size;
  // The bytes of data that it has sent through shared memory, once for each rank that reads them.
  uint64_t shm_bytes_sent;
  // Those over RDMA.
  uint64_t rdma_bytes_sent;
  // Those over TCP.
  uint64_t tcp_bytes_sent;
  // How often it has recovered from a failure.
  uint64_t recoveries;
} ringfold_counters;

// It succeeded.
#define RINGFOLD_OK 0

// An argument or a setting of this rank is wrong.
#define RINGFOLD_INVALID_ARGUMENT 1

// The ranks disagree: on a call, on their settings, on the secret or on the version.
#define RINGFOLD_MISMATCH 2

// A rank crashed, went silent or left.
#define RINGFOLD_PEER_LOST 3

// A rank did not arrive in time.
#define RINGFOLD_TIMEOUT 4

// A rank called `ringfold_abort`.
#define RINGFOLD_ABORTED 5

// This rank was silent for so long that the others gave it up.
#define RINGFOLD_EVICTED 6

// This rank was taken out of the group by a resize.
#define RINGFOLD_DETACHED 7

// No rank that held the job's state has survived.
#define RINGFOLD_STATE_LOST 8

// The system refused memory, a descriptor, a thread or an address.
#define RINGFOLD_SYSTEM 9

// A bug in ringfold.
#define RINGFOLD_INTERNAL 10

// The workers that a resize needs did not come. The group works on at its old size.
#define RINGFOLD_RESIZE_FAILED 11

// The membership cannot change without the coordinator. A group that was whole still is.
#define RINGFOLD_COORDINATOR_LOST 12

// IEEE half precision. Partial results are kept as `float`, and rounded once.
#define RINGFOLD_F16 1

// bfloat16. Partial results are kept as `float`, and rounded once.
#define RINGFOLD_BF16 2

// `float`.
#define RINGFOLD_F32 3

// `double`.
#define RINGFOLD_F64 4

// `int8_t`.
#define RINGFOLD_I8 5

// `int16_t`.
#define RINGFOLD_I16 6

// `int32_t`.
#define RINGFOLD_I32 7

// `int64_t`.
#define RINGFOLD_I64 8

// `uint8_t`.
#define RINGFOLD_U8 9

// `uint16_t`.
#define RINGFOLD_U16 10

// `uint32_t`.
#define RINGFOLD_U32 11

// `uint64_t`.
#define RINGFOLD_U64 12

// One byte, true unless it is 0. A reduction gives 0 or 1.
#define RINGFOLD_BOOL 13

// The sum. Integers wrap. Not for `RINGFOLD_BOOL`.
#define RINGFOLD_SUM 1

// The sum divided by the number of ranks. For floating-point types only.
#define RINGFOLD_AVG 2

// The product. Integers wrap. Not for `RINGFOLD_BOOL`.
#define RINGFOLD_PROD 3

// The least value. NaN wins.
#define RINGFOLD_MIN 4

// The greatest value. NaN wins.
#define RINGFOLD_MAX 5

// Bitwise and of integers; logical and of booleans.
#define RINGFOLD_AND 6

// Bitwise or of integers; logical or of booleans.
#define RINGFOLD_OR 7

// Bitwise exclusive or of integers; logical exclusive or of booleans.
#define RINGFOLD_XOR 8

// The choice between RDMA and TCP waits for the first call that links the two.
#define RINGFOLD_UNDECIDED 0

// Shared memory.
#define RINGFOLD_SHM 1

// InfiniBand or RoCE.
#define RINGFOLD_RDMA 2

// TCP.
#define RINGFOLD_TCP 3

// Every rank's output gets the reduction of all inputs.
#define RINGFOLD_ALLREDUCE 101

// One allreduce of all the arrays of `list`, each in place.
#define RINGFOLD_ALLREDUCE_LIST 102

// The root's output is copied over every other rank's. The input is null, or the same buffer.
#define RINGFOLD_BROADCAST 103

// Ends once every rank has made it. It needs no buffers and no type.
#define RINGFOLD_BARRIER 104

// The root's output gets the reduction of all inputs.
#define RINGFOLD_REDUCE 105

// The output of rank i gets the reduction of part i of all inputs.
#define RINGFOLD_REDUCE_SCATTER 106

// Part i of every output gets the input of rank i.
#define RINGFOLD_ALL_GATHER 107

// Part i of the output of rank j gets part j of the input of rank i.
#define RINGFOLD_ALL_TO_ALL 108

// Part i of the root's output gets the input of rank i.
#define RINGFOLD_GATHER 109

// The output of rank i gets part i of the root's input.
#define RINGFOLD_SCATTER 110

// Sends the input to the peer. The nth send to a rank is for its nth receive from this one, and may
// wait for it.
#define RINGFOLD_SEND 111

// The output gets what the peer sends, which must have the same type and count.
#define RINGFOLD_RECEIVE 112

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Sets each element of `output` to the reduction of that element of every rank's `input`. All
// ranks get the same bits. The two buffers are the same one, or do not overlap.
ringfold_status ringfold_allreduce(ringfold_group *group,
                                   const void *input,
                                   void *output,
                                   size_t count,
                                   ringfold_dtype dtype,
                                   ringfold_op op);

// Copies the root's `buffer` over that of every other rank. The root's is only read, and the root
// may return before the others have it.
ringfold_status ringfold_broadcast(ringfold_group *group,
                                   void *buffer,
                                   size_t count,
                                   ringfold_dtype dtype,
                                   int root);

// Returns once every rank has called it.
ringfold_status ringfold_barrier(ringfold_group *group);

// Makes every later allreduce go up a tree of your own, and its result come down it. `parents[i]`
// is the parent of rank `i`, and the root is its own. `count` is the number of ranks, or 0 to go
// back to the automatic choice. Every rank passes the same list. If they do not, or it is no tree,
// all of them get an error, and the group works on as before.
ringfold_status ringfold_set_tree(ringfold_group *group, const int *parents, size_t count);

// Asks for a size, and returns at once. Any one rank may, and the last request wins. Newcomers
// start and connect while the group goes on, and a `ringfold_update` admits them.
ringfold_status ringfold_propose(ringfold_group *group, int size);

// Applies whatever change is ready. Every rank calls it, typically once a step. With nothing to do,
// it costs about as much as a barrier.
ringfold_status ringfold_update(ringfold_group *group, ringfold_change *change);

// Proposes a size, waits until it can be had, and applies it. Every rank calls it, with the same
// size. If that is refused, or the newcomers do not come, the group works on as before.
ringfold_status ringfold_resize(ringfold_group *group, int size, ringfold_change *change);

// Mends a broken group. Every survivor calls it, and all get one new view, which lacks only the
// dead and the silent. Below the job's least size, it waits for newcomers.
ringfold_status ringfold_recover(ringfold_group *group, ringfold_change *change);

// Gives every rank the `progress` and the `count` parts of the rank with the most progress; of
// equals, the lowest. A newcomer is no candidate until it has been through this once. If a member
// is lost meanwhile, even the source, the call recovers and starts again, and reports that change.
// A rank's state is replaced only when all of the new one has arrived.
ringfold_status ringfold_sync_state(ringfold_group *group,
                                    uint64_t *progress,
                                    const ringfold_state_part *parts,
                                    size_t count,
                                    ringfold_change *change);

// Joins the group that the environment describes, and returns when all of its ranks have. A
// process that no launcher started is a group of one. In a newcomer to a running group, this returns
// once the others have admitted it.
ringfold_status ringfold_init(ringfold_group **group);

// Like `ringfold_init`, with `options`, which may be null. Ranks can be threads of one process.
ringfold_status ringfold_init_with(const ringfold_options *options, ringfold_group **group);

// Leaves the group and frees the handle, even if the group is broken. It does not wait for the
// other ranks, who can still finish the calls that this one has. Requests that have not ended fail.
// Null is ignored.
ringfold_status ringfold_finalize(ringfold_group *group);

// Fails the call in progress and every later one, on all ranks, until they recover. Any thread or
// signal handler may call this, but not once `ringfold_finalize` may have begun. It never blocks.
void ringfold_abort(ringfold_group *group);

// This rank, from 0; or -1 for a null group.
int ringfold_rank(const ringfold_group *group);

// The number of ranks; or -1 for a null group.
int ringfold_size(const ringfold_group *group);

// This rank's place among the ranks of its host; or -1 for a null group.
int ringfold_local_rank(const ringfold_group *group);

// The number of ranks on this host; or -1 for a null group.
int ringfold_local_size(const ringfold_group *group);

// Counts the group's memberships, from 1; or 0 for a null group.
uint64_t ringfold_epoch(const ringfold_group *group);

// Whether a change has taken this rank out of the group. Its calls then fail.
bool ringfold_detached(const ringfold_group *group);

// Says what carries data between this rank and `peer`, and writes the reason, for people to read,
// into the `reason_bytes` at `reason`. It is cut short if need be, and ends in NUL. Either of
// `transport` and `reason` may be null.
ringfold_status ringfold_path(ringfold_group *group,
                              int peer,
                              ringfold_transport *transport,
                              char *reason,
                              size_t reason_bytes);

// Allocates zeroed, page-aligned memory that the ranks of this host can reach. When all of them
// pass such buffers, or parts of them, an allreduce copies nothing.
//
// No other rank takes part. The buffer serves every group of this process and outlives them. A
// forked child shares it with its parent.
ringfold_status ringfold_alloc(ringfold_group *group, size_t bytes, void **buffer);

// Allocates zeroed memory on this rank's GPU. A rank keeps to the first GPU that it uses; if this is
// that use, it takes the one that the thread has selected, or else that of `RINGFOLD_GPU`.
//
// No other rank takes part, and the buffer outlives the group.
ringfold_status ringfold_alloc_device(ringfold_group *group,
                                      size_t bytes,
                                      void **buffer);

// Frees a buffer from `ringfold_alloc` or `ringfold_alloc_device`, which no call may be using. Null
// is ignored. Like `cudaFree`, freeing device memory waits for all the work on its GPU.
ringfold_status ringfold_free(void *buffer);

// Starts a call, and returns at once. Its buffers are ringfold's until the request has ended;
// `call` and its lists are not kept. If `request` is null, this returns when the call has ended.
//
// A group's collectives run in the order in which they were made, started or not. The first one on
// device memory of each epoch waits for the other ranks, to set up.
ringfold_status ringfold_start(ringfold_group *group,
                               const ringfold_call *call,
                               ringfold_request **request);

// Whether the call has ended, well or not. If so, or if `request` is null, `ringfold_wait` returns
// at once. Any thread may ask, but not once that wait may have begun.
bool ringfold_test(const ringfold_request *request);

// Waits for the call to end, returns its status, and frees the request, even if the call has
// failed. Each request needs this once, on any thread, before or after `ringfold_finalize`.
ringfold_status ringfold_wait(ringfold_request *request);

// Forms a subgroup of the ranks that give the same `color`, in the order of their keys and then of
// their ranks here. Every rank calls it. One whose color is negative gets null.
//
// Another thread may call a subgroup while `group` is in use. It cannot change its membership, and
// its calls fail once that of the whole group has changed, or the whole group has been finalized.
// `ringfold_finalize` frees it.
ringfold_status ringfold_split(ringfold_group *group,
                               int64_t color,
                               int64_t key,
                               ringfold_group **subgroup);

// Forms a subgroup of these `count` ranks, in this order, without waiting for them. Each of them
// calls it with the same list, and equally often. Any other rank may too, and gets null.
ringfold_status ringfold_subgroup(ringfold_group *group,
                                  const int *ranks,
                                  size_t count,
                                  ringfold_group **subgroup);

// Makes a copy of `buffer` this rank's latest under `name`, and gives its version, from 1, unless
// `version` is null. No other rank takes part.
ringfold_status ringfold_publish(ringfold_group *group,
                                 const char *name,
                                 const void *buffer,
                                 size_t count,
                                 ringfold_dtype dtype,
                                 uint64_t *version);

// Withdraws what this rank has published under `name`, if there is anything.
ringfold_status ringfold_unpublish(ringfold_group *group, const char *name);

// Copies one whole version, the latest, of what `peer` has published under `name`, and gives its
// number; or gives 0 if there is nothing. The peer takes no part. Another type or count is an error
// that breaks nothing.
ringfold_status ringfold_fetch(ringfold_group *group,
                               int peer,
                               const char *name,
                               void *buffer,
                               size_t count,
                               ringfold_dtype dtype,
                               uint64_t *version);

// Registers `count` tensors, without waiting for the other ranks. `options` may be null. All ranks
// make the same sets in the same order, and their first step compares them. A set survives changes
// of membership.
//
// Each pass marks every tensor once, in any order, as ready, added to or skipped. A mark names the
// tensor by its index, and gives its place in this step as `data`: null for the fused buffer, or
// memory of your own. The result arrives there. From the step's last pass until a wait for it
// returns, the tensor is in flight, and its place is ringfold's. No two places overlap.
ringfold_status ringfold_gradients_create(ringfold_group *group,
                                          const ringfold_tensor *tensors,
                                          size_t count,
                                          const ringfold_gradient_options *options,
                                          ringfold_gradients **set);

// Like `ringfold_gradients_create`, for tensors on this rank's GPU. A mark does not wait: it comes
// after the work on its tensor's stream. Once a wait has returned, every stream sees the result.
ringfold_status ringfold_gradients_create_device(ringfold_group *group,
                                                 const ringfold_tensor *tensors,
                                                 size_t count,
                                                 const ringfold_gradient_options *options,
                                                 ringfold_gradients **set);

// Gives a tensor on a GPU a `cudaStream_t` for its later marks, in place of the default one.
ringfold_status ringfold_gradients_set_stream(ringfold_gradients *set, size_t index, void *stream);

// Gives a tensor's place in the fused buffer, where a gradient can be computed with no copy. It
// starts as zeroes, is aligned to 64 bytes, and stays the same until the set is freed.
ringfold_status ringfold_gradients_data(ringfold_gradients *set, size_t index, void **data);

// Marks a tensor as holding its gradient; with several passes, their sum so far.
ringfold_status ringfold_gradients_ready(ringfold_gradients *set, size_t index, void *data);

// Marks a tensor, after copying `values` into it; or after adding them, if an earlier pass of this
// step gave it a gradient. They do not overlap the tensor, and are not kept.
ringfold_status ringfold_gradients_add(ringfold_gradients *set,
                                       size_t index,
                                       void *data,
                                       const void *values);

// Marks a tensor as having no gradient in this pass. It still gets the other ranks' result.
ringfold_status ringfold_gradients_skip(ringfold_gradients *set, size_t index, void *data);

// Says whether a tensor's result has arrived. If so, a wait for it returns at once.
ringfold_status ringfold_gradients_test(ringfold_gradients *set, size_t index, bool *arrived);

// Waits for a tensor that has had its last pass. That may take the marks of others, since they
// share chunks. The step ends once each has been waited for.
ringfold_status ringfold_gradients_wait(ringfold_gradients *set, size_t index);

// Waits for every tensor, and ends the step. If the step has failed, the values are undefined, and
// it can be run again after `ringfold_recover`.
ringfold_status ringfold_gradients_wait_all(ringfold_gradients *set);

// For a rank that is out of data, in an `uneven` set. It takes part in one step with zeroes, leaves
// the others' result in the tensors, and gives true. Once all ranks are idle, it makes no step and
// gives false. `places` has each tensor's `data`, or is null if all lie in the fused buffer.
ringfold_status ringfold_gradients_idle(ringfold_gradients *set,
                                        void *const *places,
                                        bool *stepped);

// Fails a step in flight, on all ranks, and frees the set and its fused buffer, before or after
// `ringfold_finalize`. No other thread may be calling the set. Null is ignored.
ringfold_status ringfold_gradients_free(ringfold_gradients *set);

// Fills in `counters`, and the `count` elements of `waited_ns`: for how long this rank's calls have
// waited for each rank of `group`. Any thread may ask, even during a call.
ringfold_status ringfold_read_counters(const ringfold_group *group,
                                       ringfold_counters *counters,
                                       uint64_t *waited_ns,
                                       size_t count);

// What went wrong in this thread's last failed call. Never null. The text lasts until the thread's
// next failed call.
const char *ringfold_last_error(void);

// The rank at fault in this thread's last failed call, or -1 if there is none.
int ringfold_last_error_rank(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RINGFOLD_H */
