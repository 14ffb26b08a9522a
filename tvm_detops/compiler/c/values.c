/* Checks of what index tensors and tables hold. A plan's rules say which its kernel needs.
 *
 * The sizes are within their limits by now, so nothing here overflows 64 bits. */

#include <math.h>

#include "detops.h"

static inline int is_whole(double value) { return value == (int32_t)value; } /* which must be in range */

static inline int is_aligned(const void* reals) { return (uintptr_t)reals % 4 == 0; }

static inline int are_under(const int32_t* values, int64_t count, int64_t end) {
  for (int64_t i = 0; i < count; ++i)
    if (values[i] < 0 || values[i] >= end) return 0;
  return 1;
}

static inline int add_up_to(const int32_t* counts, int64_t count, int64_t total) {
  for (int64_t i = 0; i < count; total -= counts[i++])
    if (counts[i] < 0) return 0;
  return total == 0;
}

static inline int have_few_runs(const int32_t* values, int64_t count, int64_t most) {
  for (int64_t i = 0; i < count; ++i) {
    if (values[i] < 0) return 0;
    most -= i == 0 || values[i] != values[i - 1];
  }
  return most >= 0;
}

static inline int are_finite(const float* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    if (!isfinite(values[i])) return 0;
  return 1;
}

static inline int are_positive(const float* values, int64_t count, int step) {
  for (int64_t i = 0; i < count; ++i)
    if (!is_positive(values[i * step])) return 0;
  return 1;
}

static inline int are_geometries(const float* pictures, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    if (detops_check_geometry((const detops_geometry*)pictures + i)) return 0;
  return 1;
}

/* An entry of `runs`, as spec/plans/heads.py describes it. */
typedef struct {
  int32_t tensor, start, image_step, anchor_step, channel_step;
} place;

typedef struct {
  int32_t first, length, width, unused[2];
  place places[ROLES];
} run_entry;

typedef struct {
  int64_t images, channels_first;
  const float* quantisation; /* or NULL */
  const int64_t *lengths, *channels; /* of each tensor, and of each role */
} heads;

static inline int cover_anchors(const int32_t* table, int64_t count, int64_t anchors) {
  const run_entry* runs = (const run_entry*)table;
  int64_t end = 0;
  for (int64_t i = 0; i < count; end += runs[i++].length)
    if (runs[i].first != end || runs[i].length < 1 || runs[i].width < 1 || runs[i].length % runs[i].width) return 0;
  return end == anchors;
}

static inline int is_quantisation(const float* row) {
  float zero_point = row[1], sign_bit = row[2];
  return is_positive(row[0]) && (sign_bit == 0 || sign_bit == 128) && zero_point >= -sign_bit &&
         zero_point <= 255 - sign_bit && zero_point == (int)zero_point;
}

/* A kernel looks a role's tensor up even if it reads none of its channels. The step along an axis of 1 is not used. */
static inline int lies_within(const place* p, int role, int64_t anchors, const heads* h) {
  int64_t channels = h->channels[role];
  if (p->tensor < 0 || p->tensor >= MAX_TENSORS) return 0;
  if (!channels) return 1;
  if (h->quantisation && !is_quantisation(h->quantisation + 3 * p->tensor)) return 0;
  if (p->start < 0 || (h->images > 1 && p->image_step < 1) || (anchors > 1 && p->anchor_step < 1) ||
      (channels > 1 && p->channel_step < 1))
    return 0;
  int is_scanned = role == ROLE_CLASSES || role == ROLE_OBJECTNESS || role == ROLE_IOU; /* a vector at a time */
  if (is_scanned && (h->channels_first ? anchors > 1 && p->anchor_step != 1 : channels > 1 && p->channel_step != 1))
    return 0;
  int64_t last = (h->images - 1) * p->image_step + (anchors - 1) * p->anchor_step + (channels - 1) * p->channel_step;
  return p->start + last < h->lengths[p->tensor];
}

static inline int lie_within(const int32_t* table, int64_t count, int64_t images, int64_t channels_first,
                             const float* quantisation, const int64_t* lengths, const int64_t* channels) {
  const run_entry* runs = (const run_entry*)table;
  heads h = {images, channels_first, quantisation, lengths, channels};
  for (int64_t i = 0; i < count; ++i)
    for (int role = 0; role < ROLES; ++role)
      if (!lies_within(&runs[i].places[role], role, runs[i].length, &h)) return 0;
  return 1;
}
