/* product_compute on a device, with the same bits. */
#pragma once

#include "interp/product.h"
#include "runtime/device.h"

typedef struct DeviceProduct DeviceProduct;

const char *device_product_source(Scope *scope);

/* Loads the kernel, and takes device memory for the operands and the sums of the DAG's accum. */
const DeviceProduct *device_product_create(Scope *scope, const Device *device, const Dag *dag);

/* `product` has accum's sizes. It and `sums` are in host memory. */
void device_product_compute(Scope *scope, const DeviceProduct *runner, const Product *product, double *sums);
