/* Today's header after one that an older export wrote, which has the same guard around fewer types. */
#include <stdint.h>

#define EVTC_TENSORS_H
#define EVT_MAX_RANK 8
typedef enum evt_status { EVT_OK } evt_status;
typedef struct evt_error evt_error;
typedef enum evt_type { EVT_TYPE_UNSET, EVT_BOOL = 11 } evt_type;
typedef enum evt_memory { EVT_HOST } evt_memory;
typedef struct evt_tensor evt_tensor;

#include <evtc.h>

#include <stdio.h>
#include <string.h>

int main(void) {
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", EVTC_VERSION_MAJOR, EVTC_VERSION_MINOR, EVTC_VERSION_PATCH);
    return evt_type_from_name("i64") != EVT_I64 || evt_type_from_name("u4") != EVT_U4 ||
           evt_type_from_name("e2m1") != EVT_E2M1 || evt_type_from_name("e8m0") != EVT_E8M0 ||
           strcmp(version, evt_version()) != 0;
}
