/* How a picture was fitted into the network's input, with the arithmetic of the Python class `Geometry`. */

#include <math.h>

#include "detops.h"

detops_geometry detops_stretch(double width, double height, double input_width, double input_height) {
  return (detops_geometry){0, 0, input_width / width, input_height / height, width, height};
}

/* The library does not link libm. Adding 2^52 rounds to the nearest whole number, and a half to the even one. */
static double rounded(double value) {
  volatile double shifted = value + 0x1p52;
  return shifted - 0x1p52;
}

static double centring(double room, double side) {
  double whole = rounded(side), half = (room - (whole < 1 ? 1 : whole)) / 2, nearest = rounded(half);
  return nearest > half ? nearest - 1 : nearest;
}

detops_geometry detops_letterbox(double width, double height, double input_width, double input_height, int centred) {
  double across = input_width / width, down = input_height / height, scale = across < down ? across : down;
  volatile double sides[] = {width * scale, height * scale}; /* so that no product is fused into the rounding */
  double x = centred ? centring(input_width, sides[0]) : 0, y = centred ? centring(input_height, sides[1]) : 0;
  return (detops_geometry){x, y, scale, scale, width, height};
}

static int is_positive(float value) { return value > 0 && isfinite(value); }

int detops_check_geometry(const detops_geometry* g) {
  if (!g) return DETOPS_ERROR_NULL;
  int is_good = isfinite(g->padding_x) && isfinite(g->padding_y) && is_positive(g->scale_x) &&
                is_positive(g->scale_y) && is_positive(g->picture_width) && is_positive(g->picture_height);
  return is_good ? 0 : DETOPS_ERROR_ARGUMENT;
}
