/*
 * USB4 host router: interrupt status, masking and throttling
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include "qemu/osdep.h"
#include "hw/pci/msix.h"
#include "usb4.h"
#include "trace.h"

#define MISC_CLEAR_ON_SEND      BIT(2)
#define MISC_NO_CLEAR_ON_READ   BIT(17)
#define THROTTLE_UNIT_NS        256

static uint32_t irq_bit(Usb4Router *s, Usb4Ring *r)
{
    return BIT(r->dir * s->profile->rings + r->nr);
}

static Usb4Ring *irq_ring(Usb4Router *s, unsigned bit)
{
    return &s->ring[bit / s->profile->rings][bit % s->profile->rings];
}

static void irq_clear(Usb4Irq *irq, uint32_t bits)
{
    irq->status &= ~bits;
    irq->due &= ~bits;
    irq->stale &= ~bits;
}

/* Only a status bit that goes from 0 to 1 sends a message. */
void usb4_irq_raise(Usb4Router *s, Usb4Ring *r)
{
    uint32_t bit = irq_bit(s, r);

    s->irq.due |= bit & ~s->irq.status;
    s->irq.status |= bit;
}

void usb4_irq_ring_stopped(Usb4Router *s, Usb4Ring *r)
{
    if (usb4_fault_hit(s, USB4_FAULT_STALE_STATUS, r, -1)) {
        s->irq.status |= irq_bit(s, r);
        s->irq.stale |= irq_bit(s, r);
    }
}

/* Unmasking a set status bit sends a message too. */
void usb4_irq_set_enable(Usb4Router *s, uint32_t enable)
{
    s->irq.due |= enable & ~s->irq.enable & s->irq.status;
    s->irq.enable = enable;
}

void usb4_irq_ack(Usb4Router *s, uint32_t bits)
{
    Usb4Irq *irq = &s->irq;

    for (uint32_t rest = bits & irq->status; rest; rest &= rest - 1) {
        Usb4Ring *r = irq_ring(s, ctz32(rest));
        Usb4Fault *late = usb4_fault_hit(s, USB4_FAULT_LATE_ACK, r, -1);

        if (!late) {
            irq_clear(irq, irq_bit(s, r));
            continue;
        }
        if (!irq->late_ack) {
            irq->ack_at = usb4_now() + late->ms * SCALE_MS;
        }
        irq->late_ack |= irq_bit(s, r);
    }
}

void usb4_irq_land_acks(Usb4Router *s)
{
    irq_clear(&s->irq, s->irq.late_ack);
    s->irq.late_ack = 0;
}

uint32_t usb4_irq_read_status(Usb4Router *s)
{
    uint32_t status = s->irq.status;

    if (!(s->irq.misc & MISC_NO_CLEAR_ON_READ)) {
        irq_clear(&s->irq, status);
    }
    return status;
}

static void irq_send(Usb4Router *s, unsigned bit)
{
    Usb4Irq *irq = &s->irq;
    unsigned vector = extract32(irq->map[bit / 8], bit % 8 * 4, 4);
    int64_t interval = extract32(irq->throttle[vector], 0, 16);
    int64_t now = usb4_now();

    if (now < irq->quiet_until[vector]) {
        usb4_run_at(s, irq->quiet_until[vector]);
        return;
    }
    /* Slowed with the link, so that an interval holds as many frames. */
    irq->quiet_until[vector] = now + interval * THROTTLE_UNIT_NS *
                               MAX(s->slowdown, 1);

    trace_usb4_irq(s->index, vector, irq->status);
    irq->due &= ~BIT(bit);
    if (s->profile->auto_clear && (irq->misc & MISC_CLEAR_ON_SEND)) {
        irq_clear(irq, BIT(bit));
    }
    usb4_ring_stats(s, irq_ring(s, bit))->interrupts++;
    if (msix_enabled(PCI_DEVICE(s))) {
        msix_notify(PCI_DEVICE(s), vector);
    }
}

void usb4_irq_run(Usb4Router *s)
{
    Usb4Irq *irq = &s->irq;
    uint32_t ready;

    if (s->dead) {
        return;
    }
    if (irq->late_ack && usb4_now() >= irq->ack_at) {
        usb4_irq_land_acks(s);
    } else if (irq->late_ack) {
        usb4_run_at(s, irq->ack_at);
    }
    for (ready = irq->due & irq->enable & ~irq->stale; ready;
         ready &= ready - 1) {
        irq_send(s, ctz32(ready));
    }
}
