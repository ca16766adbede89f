#pragma once

/* Has the signals that would end the process remove its temporary files first. Call it on the main thread. */
void signals_clean_up(void);
