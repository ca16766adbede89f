/* NumPy's .npz format: a zip archive of .npy files, stored or deflated, with or without zip64's wider fields. */
#pragma once

#include "archive/archive.h"

/* Lists the members of an archive that has only its file. */
void npz_open(Scope *scope, Archive *archive);
