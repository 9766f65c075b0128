// The rules of quantize(), which formats/host_device has. A program that uses them is built with division
// that rounds correctly.

// As unsigned numbers, magnitudes are in order, with NaN above them all.
static inline uint magnitude_of(float value) { return as_uint(value) & INT_MAX; }

static inline float largest_value(int type) {
  return type == type_float8_e4m3fn ? 448 : type == type_float8_e5m2 ? 57344 : 127;
}

// The quotient, rounded up to the scale's type so that nothing is clipped.
static inline uint choose_scale(int type, bool power_of_two, float range, float limit) {
  if (!isfinite(range)) return type == type_float8_e8m0fnu ? 0xff : type == type_float32 ? INT_MAX : 0x7fff;
  uint wanted = as_uint(range == 0 ? 1 : fmax(range / limit, 0x1p-126F));
  if (power_of_two || type == type_float8_e8m0fnu) wanted = (wanted + 0x7fffff) & 0x7f800000;
  if (type == type_float32) return wanted;
  if (type == type_float8_e8m0fnu) return wanted >> 23;
  const uint nearest = narrow(type, as_float(wanted));
  const uint above = nearest + (widen(type, nearest) < as_float(wanted) ? 1 : 0);
  if (type == type_float16) return min(above, power_of_two ? 0x7800U : 0x7bffU);
  return min(above, power_of_two ? 0x7f00U : 0x7f7fU);
}

static inline uint encode(int type, float value) {
  if (type == type_int8) return (uchar)convert_char_sat_rte(isnan(value) ? 0 : value);
  return isnan(value) ? 0x7f : narrow(type, value);
}
