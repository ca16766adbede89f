/* product_compute on a device, with the same bits. */
#pragma once

#include "ir/product.h"
#include "runtime/device.h"

typedef struct DeviceProduct DeviceProduct;

/* Loads the kernel, and takes device memory for the operands and the sums of this NODE_ACCUM. */
const DeviceProduct *device_product_create(Scope *scope, const Device *device, const Node *accum);

/* `product` has the node's sizes. It and `sums` are in host memory. */
void device_product_compute(Scope *scope, const DeviceProduct *runner, const Product *product, double *sums);
