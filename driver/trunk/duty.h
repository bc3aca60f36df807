/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * USB4STREAM trunks: the time that a rail spends in the carrier
 */

#ifndef TBTRUNK_DUTY_H
#define TBTRUNK_DUTY_H

#include "rail.h"

/**
 * struct tbtrunk_tally - What a lane will add to the counters of its rail
 * @frames: Frames sent and received
 * @errors: Times that it lost or damaged frames
 * @stalls: Times that it was passed over
 */
struct tbtrunk_tally {
	u64 frames[2];
	u64 errors;
	u64 stalls;
};

struct tbtrunk_tally tbtrunk_duty_tally(const struct tbtrunk_rail *rail);
bool tbtrunk_duty_equip(struct tbtrunk_rail *rail, struct tbtrunk_carrier *carrier);
void tbtrunk_duty_discharge(struct tbtrunk_rail *rail);
void tbtrunk_duty_begin(struct tbtrunk_rail *rail);
int tbtrunk_duty_update(struct tbtrunk_rail *rail, const struct tbtrunk_trial *peer);
bool tbtrunk_duty_answers(const struct tbtrunk_rail *rail);
bool tbtrunk_duty_end(struct tbtrunk_rail *rail, bool quiet);

#endif
