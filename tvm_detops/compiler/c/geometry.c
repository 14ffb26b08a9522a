/* How a picture was fitted into the network's input, with the arithmetic of the Python class `Geometry`. */

#include <math.h>

#include "detops.h"

static int is_positive(float value) { return value > 0 && isfinite(value); }

detops_geometry detops_stretch(double width, double height, double input_width, double input_height) {
  return (detops_geometry){0, 0, input_width / width, input_height / height, width, height};
}

/* The library does not link libm. Adding 2^52 rounds to the nearest whole number, and a half to the even one. */
static double rounded(double value) {
  volatile double shifted = value + 0x1p52;
  return shifted - 0x1p52;
}

static double whole_pixels(double side, double scale) {
  volatile double scaled = side * scale; /* so that the product is not fused into the rounding */
  double whole = rounded(scaled);
  return whole < 1 ? 1 : whole;
}

static double centring(double room, double side) {
  double half = (room - side) / 2, nearest = rounded(half);
  return nearest > half ? nearest - 1 : nearest;
}

detops_geometry detops_letterbox(double width, double height, double input_width, double input_height, int centred) {
  if (!is_positive(input_width) || !is_positive(input_height)) return (detops_geometry){0, 0, 0, 0, width, height};
  double across = input_width / width, down = input_height / height, scale = across < down ? across : down;
  double new_width = whole_pixels(width, scale), new_height = whole_pixels(height, scale);
  double x = centred ? centring(input_width, new_width) : 0, y = centred ? centring(input_height, new_height) : 0;
  return (detops_geometry){x, y, new_width / width, new_height / height, width, height};
}

int detops_check_geometry(const detops_geometry* g) {
  if (!g) return DETOPS_ERROR_NULL;
  int is_good = isfinite(g->padding_x) && isfinite(g->padding_y) && is_positive(g->scale_x) &&
                is_positive(g->scale_y) && is_positive(g->picture_width) && is_positive(g->picture_height);
  return is_good ? 0 : DETOPS_ERROR_ARGUMENT;
}
