/*
 * USB4 host router: control packets on ring 0
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include "qemu/osdep.h"
#include "qemu/crc32c.h"
#include "usb4.h"
#include "trace.h"

enum {
    PDF_READ = 1,
    PDF_WRITE = 2,
    PDF_NOTIFICATION = 3,
    PDF_NOTIFICATION_ACK = 4,
    PDF_HOTPLUG = 5,
    PDF_XDOMAIN_REQUEST = 6,
    PDF_XDOMAIN_RESPONSE = 7,
};

#define ERROR_NOT_CONNECTED 0
#define ERROR_BAD_ADDRESS   2
#define ROUTE_TO_DRIVER     BIT_ULL(63)
#define HOTPLUG_UNPLUG      BIT(31)
#define SPACE_ROUTER        2

/* A packet is a route, at least one more dword, and a CRC. */
#define ROUTE_SIZE          8
#define HEADER_SIZE         12
#define CRC_SIZE            4
#define MAX_DATA_DWORDS     ((USB4_CTL_SIZE - HEADER_SIZE - CRC_SIZE) / 4)

/* Of the discovery protocol. Offsets count from behind the route. */
#define XDP_PROTOCOL        4
#define XDP_TYPE            20
#define XDP_BODY            24
#define XDP_UUID_RESPONSE   2
#define XDP_UUID_REQUEST    12
#define XDP_LENGTH_MASK     0x3f
#define XDP_UUID_REPLY_SIZE (XDP_BODY + 16 + ROUTE_SIZE)
/* The first dword of the protocol's UUID, as it is on the wire */
#define XDP_PROTOCOL_START  0x0ed738b6

FIELD(ADDRESS, OFFSET, 0, 13)
FIELD(ADDRESS, COUNT, 13, 6)
FIELD(ADDRESS, ADAPTER, 19, 6)
FIELD(ADDRESS, SPACE, 25, 2)

/*
 * Give a packet to the driver. @body lies between the route and the CRC. Ring 0
 * has no flow control, so this returns false if there is no buffer for it.
 */
static bool ctl_queue(Usb4Router *s, unsigned pdf, uint64_t route,
                      const void *body, unsigned len)
{
    Usb4Ring *r = &s->ring[USB4_RX][0];
    uint8_t packet[USB4_CTL_SIZE];
    Usb4Desc desc;

    if (!usb4_ring_fetch(s, r, &desc)) {
        usb4_ring_stats(s, r)->dropped++;
        return false;
    }

    stq_be_p(packet, route | ROUTE_TO_DRIVER);
    memcpy(packet + ROUTE_SIZE, body, len);
    len += ROUTE_SIZE;
    stl_be_p(packet + len, crc32c(UINT32_MAX, packet, len));
    len += CRC_SIZE;

    trace_usb4_ctl_packet(s->index, "rx", pdf, len,
                          ldl_be_p(packet + ROUTE_SIZE));
    usb4_ring_give(s, r, &desc, packet, len, pdf << R_USB4_DESC_EOF_PDF_SHIFT);
    return true;
}

static bool ctl_queue_dword(Usb4Router *s, unsigned pdf, uint64_t route,
                            uint32_t dword)
{
    dword = cpu_to_be32(dword);
    return ctl_queue(s, pdf, route, &dword, sizeof(dword));
}

static void ctl_notify(Usb4Router *s, uint64_t route, unsigned code,
                       unsigned adapter)
{
    ctl_queue_dword(s, PDF_NOTIFICATION, route, adapter << 8 | code);
}

/* Returns false if the event was lost. A router repeats it then. */
bool usb4_ctl_hotplug(Usb4Router *s, bool unplug)
{
    return ctl_queue_dword(s, PDF_HOTPLUG, 0, s->profile->lane_adapter |
                                              (unplug ? HOTPLUG_UNPLUG : 0));
}

typedef struct ConfigReply {
    unsigned pdf;
    unsigned len;
    uint8_t body[];
} ConfigReply;

/* Replies keep their order, so late ones come before the next that is not. */
static void ctl_reply(Usb4Router *s, unsigned pdf, const void *body,
                      unsigned len)
{
    ConfigReply *reply = g_malloc(sizeof(*reply) + len);

    reply->pdf = pdf;
    reply->len = len;
    memcpy(reply->body, body, len);
    g_queue_push_tail(&s->late_replies, reply);
    if (usb4_fault_hit(s, USB4_FAULT_LATE_REPLY, &s->ring[USB4_TX][0], -1)) {
        return;
    }

    while ((reply = g_queue_pop_head(&s->late_replies))) {
        ctl_queue(s, reply->pdf, 0, reply->body, reply->len);
        g_free(reply);
    }
}

static void ctl_config(Usb4Router *s, bool write, const uint8_t *packet,
                       unsigned len)
{
    uint64_t route = ldq_be_p(packet);
    uint32_t address = ldl_be_p(packet + ROUTE_SIZE);
    unsigned count = FIELD_EX32(address, ADDRESS, COUNT);
    unsigned adapter = FIELD_EX32(address, ADDRESS, ADAPTER);
    unsigned space = FIELD_EX32(address, ADDRESS, SPACE);
    uint32_t reply[1 + MAX_DATA_DWORDS];
    uint32_t *data = reply + 1;

    if (count > MAX_DATA_DWORDS ||
        len != HEADER_SIZE + (write ? 4 * count : 0) + CRC_SIZE) {
        usb4_violation(s, USB4_BAD_ACCESS,
                       "config request of %u bytes for %u dwords", len, count);
        return;
    }
    if (usb4_fault_hit(s, USB4_FAULT_MUTE, &s->ring[USB4_TX][0], -1)) {
        return;
    }
    /* No router lies behind the port. This is how Linux knows a host. */
    if (route) {
        ctl_notify(s, route, ERROR_NOT_CONNECTED, extract64(route, 0, 6));
        return;
    }

    for (unsigned i = 0; write && i < count; i++) {
        data[i] = ldl_be_p(packet + HEADER_SIZE + 4 * i);
    }
    if (!usb4_config_access(s, space, adapter,
                            FIELD_EX32(address, ADDRESS, OFFSET), count, data,
                            write)) {
        ctl_notify(s, 0, ERROR_BAD_ADDRESS, adapter);
        return;
    }

    if (space == SPACE_ROUTER) {
        address = FIELD_DP32(address, ADDRESS, ADAPTER,
                             s->profile->nhi_adapter);
    }
    reply[0] = address;
    count = write ? 1 : 1 + count;
    for (unsigned i = 0; i < count; i++) {
        cpu_to_be32s(&reply[i]);
    }
    ctl_reply(s, write ? PDF_WRITE : PDF_READ, reply, 4 * count);
}

static void ctl_apply_faults(Usb4Router *s, Usb4Ring *r, Usb4Frame *frame)
{
    Usb4Fault *delay = usb4_fault_hit(s, USB4_FAULT_CTL_DELAY, r, frame->eof);
    unsigned lane = s->profile->lane_adapter;

    if (delay) {
        frame->delay_ms += delay->ms;
    }
    if (usb4_fault_hit(s, USB4_FAULT_CTL_LOSE, r, frame->eof)) {
        frame->flags |= USB4_FRAME_LOST;
    }
    if (usb4_fault_hit(s, USB4_FAULT_CTL_ERROR, r, frame->eof)) {
        ctl_notify(s, lane, ERROR_NOT_CONNECTED, lane);
    }
}

/* A packet that cannot reach the peer vanishes without a notification. */
static void ctl_forward(Usb4Router *s, unsigned pdf, const uint8_t *packet,
                        unsigned len)
{
    Usb4Ring *r = &s->ring[USB4_TX][0];
    Usb4Frame *frame = NULL;

    s->stats.xdomain[USB4_TX]++;
    if (usb4_link_carries(s) && ldq_be_p(packet) == s->profile->lane_adapter) {
        frame = usb4_link_reserve(s, 0);
    }
    if (!frame) {
        usb4_ring_stats(s, r)->dropped++;
        return;
    }

    frame->eof = pdf;
    frame->len = len - ROUTE_SIZE - CRC_SIZE;
    memcpy(frame->data, packet + ROUTE_SIZE, frame->len);
    ctl_apply_faults(s, r, frame);
    usb4_link_send(s, 0);
}

static void ctl_dispatch(Usb4Router *s, unsigned pdf, const uint8_t *packet,
                         unsigned len)
{
    if (len < HEADER_SIZE + CRC_SIZE || len > USB4_CTL_SIZE || len % 4 ||
        ldl_be_p(packet + len - CRC_SIZE) !=
        crc32c(UINT32_MAX, packet, len - CRC_SIZE)) {
        usb4_violation(s, USB4_BAD_ACCESS,
                       "control packet of %u bytes: bad length or CRC", len);
        return;
    }

    trace_usb4_ctl_packet(s->index, "tx", pdf, len,
                          ldl_be_p(packet + ROUTE_SIZE));
    switch (pdf) {
    case PDF_READ:
    case PDF_WRITE:
        ctl_config(s, pdf == PDF_WRITE, packet, len);
        break;
    case PDF_XDOMAIN_REQUEST:
    case PDF_XDOMAIN_RESPONSE:
        ctl_forward(s, pdf, packet, len);
        break;
    case PDF_NOTIFICATION:          /* acknowledges a hotplug event */
    case PDF_NOTIFICATION_ACK:
        break;
    default:
        usb4_violation(s, USB4_BAD_ACCESS, "control packet with PDF %u", pdf);
    }
}

static void ctl_transmit(Usb4Router *s)
{
    Usb4Ring *r = &s->ring[USB4_TX][0];
    Usb4Desc desc;

    while (usb4_ring_fetch(s, r, &desc)) {
        uint8_t packet[USB4_FRAME_SIZE];

        if (usb4_ring_take(s, r, &desc, packet)) {
            ctl_dispatch(s, FIELD_EX32(desc.control, USB4_DESC, EOF_PDF),
                         packet, usb4_desc_len(&desc));
        }
    }
}

/* While no driver runs, firmware can answer with a UUID of its own. */
static void ctl_firmware(Usb4Router *s, const Usb4Frame *request)
{
    const uint8_t *body = request->data;
    Usb4Frame *reply;

    if (request->eof != PDF_XDOMAIN_REQUEST || request->len < XDP_BODY ||
        ldl_be_p(body + XDP_PROTOCOL) != XDP_PROTOCOL_START ||
        ldl_be_p(body + XDP_TYPE) != XDP_UUID_REQUEST ||
        !usb4_fault_hit(s, USB4_FAULT_FIRMWARE, &s->ring[USB4_RX][0], -1)) {
        return;
    }
    reply = usb4_link_reserve(s, 0);
    if (!reply) {
        return;
    }

    reply->eof = PDF_XDOMAIN_RESPONSE;
    reply->len = XDP_UUID_REPLY_SIZE;
    memset(reply->data, 0, reply->len);
    memcpy(reply->data, body, XDP_BODY);
    stl_be_p(reply->data,
             (ldl_be_p(body) & ~XDP_LENGTH_MASK) | (reply->len / 4 - 1));
    stl_be_p(reply->data + XDP_TYPE, XDP_UUID_RESPONSE);
    stq_be_p(reply->data + XDP_BODY, ~s->uid);
    usb4_link_send(s, 0);
}

/* Take the peer's packets off the cable, in order. */
static void ctl_accept(Usb4Router *s)
{
    Usb4Ring *r = &s->ring[USB4_RX][0];
    Usb4Frame *frame;

    while ((frame = usb4_link_peek(s, 0))) {
        if (!(frame->flags & USB4_FRAME_ARRIVED)) {
            frame->flags |= USB4_FRAME_ARRIVED;
            ctl_apply_faults(s, r, frame);
            s->ctl_hold_until =
                usb4_now() + (int64_t)frame->delay_ms * SCALE_MS;
        }
        if (usb4_now() < s->ctl_hold_until) {
            usb4_run_at(s, s->ctl_hold_until);
            return;
        }

        if (frame->flags & USB4_FRAME_LOST) {
            usb4_ring_stats(s, r)->dropped++;
        } else {
            s->stats.xdomain[USB4_RX]++;
            ctl_queue(s, frame->eof, s->profile->lane_adapter, frame->data,
                      MIN(frame->len, USB4_CTL_SIZE - ROUTE_SIZE - CRC_SIZE));
            if (!usb4_ring_enabled(r)) {
                ctl_firmware(s, frame);
            }
        }
        usb4_link_consume(s, 0);
    }
}

/*
 * This runs inside the doorbell write: the driver gives a config request only
 * 100 ms, which a busy machine can take to schedule another thread.
 */
void usb4_ctl_run(Usb4Router *s)
{
    if (!s->dead) {
        ctl_transmit(s);
        ctl_accept(s);
    }
}
