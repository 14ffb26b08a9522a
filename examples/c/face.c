/* From the raw heads of the face detector in ../face to faces, with no Python and no TVM. docs/c.md says how to build it.
 *
 * Usage: face REGRESSORS LOGITS [WIDTH HEIGHT]
 * The files hold bare float32 values. With the picture's size, boxes are in its pixels. */

#include <stdio.h>
#include <stdlib.h>

#include "detops_pipeline.h" /* written from ../face/pipeline.toml */

static void read_head(const char* path, float* values, size_t count) {
  FILE* file = fopen(path, "rb");
  if (!file || fread(values, sizeof *values, count, file) != count || fgetc(file) != EOF) {
    fprintf(stderr, "%s must be a file of %zu float32 values\n", path, count);
    exit(1);
  }
  fclose(file);
}

static int64_t checked(int64_t result) {
  if (result < 0) {
    fprintf(stderr, "%s\n", detops_strerror(result));
    exit(1);
  }
  return result;
}

int main(int argc, char** argv) {
  static float regressors[PIPELINE_HEAD0_LENGTH], logits[PIPELINE_HEAD1_LENGTH];
  static pipeline_detections found;
  detops_geometry geometry;
  if (argc != 3 && argc != 5) {
    fprintf(stderr, "usage: %s REGRESSORS LOGITS [WIDTH HEIGHT]\n", argv[0]);
    return 2;
  }
  read_head(argv[1], regressors, PIPELINE_HEAD0_LENGTH);
  read_head(argv[2], logits, PIPELINE_HEAD1_LENGTH);
  if (argc == 5) geometry = pipeline_geometry(atof(argv[3]), atof(argv[4]));

  size_t bytes = (size_t)checked(pipeline_scratch());
  void* scratch = malloc(bytes); /* once, for any number of calls */
  checked(pipeline_detect(regressors, logits, argc == 5 ? &geometry : NULL, &found, scratch, bytes));
  free(scratch);

  puts("class anchor score x1 y1 x2 y2");
  for (int i = 0; i < found.count; ++i) {
    const float* box = found.boxes[i];
    printf("%s %d %.9g %.9g %.9g %.9g %.9g\n", pipeline_class_name(found.classes[i]), (int)found.indices[i],
           found.scores[i], box[0], box[1], box[2], box[3]);
  }
  return 0;
}
