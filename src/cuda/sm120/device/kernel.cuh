// The sm120 kernel is the sm80 kernel, with two of its parts specialised.
#pragma once

#include "cuda/sm120/device/scaled_slice.cuh"
#include "cuda/sm120/device/tma_pipeline.cuh"
#include "cuda/sm80/device/kernel.cuh"
