/*
 * USB4 host router for host-to-host links
 *
 * One usb4-host-router is one PCI function, one router and one port. Its cable
 * is a shared memory file and a socket, both inherited from the parent of the
 * two QEMU processes. One usb4-panel per machine holds the armed faults and
 * lets the guest read counters and pull cables.
 *
 *   -device usb4-panel,id=front
 *   -device usb4-host-router,panel=front,profile=strix,uid=1,
 *           wire-fd=3,bell-fd=4,end=0,speed=40,slowdown=10
 *
 * Documentation/model.md describes the behaviour and marks what is assumed.
 * Everything here runs under the BQL.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#ifndef HW_USB4_USB4_H
#define HW_USB4_USB4_H

#include "hw/pci/pci_device.h"
#include "hw/registerfields.h"
#include "qemu/timer.h"
#include "panel-abi.h"
#include "wire.h"

#define TYPE_USB4_ROUTER "usb4-host-router"
OBJECT_DECLARE_SIMPLE_TYPE(Usb4Router, USB4_ROUTER)

#define TYPE_USB4_PANEL "usb4-panel"
OBJECT_DECLARE_SIMPLE_TYPE(Usb4Panel, USB4_PANEL)

#define USB4_MAX_ROUTERS    4
#define USB4_MAX_RINGS      12
#define USB4_VECTORS        16
#define USB4_FIRST_HOP      8
#define USB4_FABRIC_FRAMES  16
#define USB4_CTL_SIZE       256
#define USB4_CONFIG_DWORDS  64
#define USB4_NEVER          INT64_MAX

/* Ring options */
#define USB4_RING_ENABLE    BIT(31)
#define USB4_RING_RAW       BIT(30)
#define USB4_RING_E2E       BIT(28)
FIELD(USB4_RING, E2E_HOP, 12, 11)

/* The control dword of a descriptor */
FIELD(USB4_DESC, LEN, 0, 12)
FIELD(USB4_DESC, EOF_PDF, 12, 4)
FIELD(USB4_DESC, SOF_PDF, 16, 4)
#define USB4_DESC_CRC       BIT(20)
#define USB4_DESC_DONE      BIT(21)
#define USB4_DESC_POSTED    BIT(22)
#define USB4_DESC_OVERRUN   BIT(22)
#define USB4_DESC_INTERRUPT BIT(23)

typedef enum Usb4Dir {
    USB4_TX,
    USB4_RX,
} Usb4Dir;

typedef enum Usb4Violation {
    USB4_UNREADY_PATH,
    USB4_EMPTY_RING,
    USB4_STOPPED_RING,
    USB4_STUCK_TEARDOWN,
    USB4_DMA_FAULT,
    USB4_BAD_PDF,
    USB4_BAD_ACCESS,
    USB4_BUSY_RESET,
    USB4_VIOLATION_KINDS,
} Usb4Violation;

typedef enum Usb4FaultKind {
    USB4_FAULT_CRC,
    USB4_FAULT_OVERRUN,
    USB4_FAULT_LOSE,
    USB4_FAULT_SILENT,
    USB4_FAULT_EOF,
    USB4_FAULT_PULL,
    USB4_FAULT_DEAD,
    USB4_FAULT_POWER_CUT,
    USB4_FAULT_POWER_OFF,
    USB4_FAULT_STALL,
    USB4_FAULT_EMPTY_STALL,
    USB4_FAULT_NO_CREDIT,
    USB4_FAULT_LOSE_GRANT,
    USB4_FAULT_REUSE_HANG,
    USB4_FAULT_RESTART_HANG,
    USB4_FAULT_KEEP_INDEX,
    USB4_FAULT_RESTART_STARVE,
    USB4_FAULT_STUCK_PENDING,
    USB4_FAULT_LINK_DEATH,
    USB4_FAULT_LATE_ACK,
    USB4_FAULT_STALE_STATUS,
    USB4_FAULT_CTL_LOSE,
    USB4_FAULT_CTL_DELAY,
    USB4_FAULT_CTL_ERROR,
    USB4_FAULT_MUTE,
    USB4_FAULT_LATE_REPLY,
    USB4_FAULT_ONE_TUNNEL,
    USB4_FAULT_KEEP_LINK,
    USB4_FAULT_FIRMWARE,
    USB4_FAULT_NEW_UID,
    USB4_FAULT_KINDS,
} Usb4FaultKind;

typedef struct Usb4Fault {
    Usb4FaultKind kind;
    Usb4Dir dir;
    int64_t controller;         /* -1: any */
    int64_t ring;               /* -1: any */
    int64_t pdfs;               /* mask of the EOF PDFs that it applies to */
    int64_t after;              /* events still to let pass */
    int64_t count;              /* events per burst; 0: no end */
    int64_t one_in;             /* 0: a single burst, not left to chance */
    int64_t seed;
    int64_t ms;
    int64_t to;                 /* the PDF that arrives instead; -1: none */
    int64_t left;               /* of the current burst */
    uint64_t fired;
    GRand *rand;
} Usb4Fault;

typedef struct Usb4Profile {
    const char *name;
    uint16_t pci_vendor;
    uint16_t pci_device[2];
    uint32_t router_id;
    uint8_t rings;
    uint8_t nhi_adapter;
    uint8_t lane_adapter;       /* lane 0; lane 1 is the next */
    uint8_t max_hop;            /* of the lane adapters */
    bool auto_clear;
    bool errata;                /* has the faults that are on record for AMD */
    uint32_t ring_mbps;
    uint16_t eofs;              /* mask of the EOF PDFs that arrive */
} Usb4Profile;

typedef struct Usb4Desc {
    uint64_t addr;
    uint32_t control;
} Usb4Desc;

typedef struct Usb4RingStats {
    uint64_t doorbells;
    uint64_t interrupts;
    uint64_t frames;
    uint64_t bytes;
    uint64_t waits;
    uint64_t dropped;
} Usb4RingStats;

typedef struct Usb4Stats {
    Usb4RingStats ring[2][USB4_MAX_RINGS];
    uint64_t reads;
    uint64_t writes;
    uint64_t xdomain[2];
    uint64_t paths_enabled;
    uint64_t resets;
    uint64_t violations[USB4_VIOLATION_KINDS];
} Usb4Stats;

typedef struct Usb4Ring {
    Usb4Dir dir;
    unsigned nr;

    /* Registers */
    uint64_t base;
    uint32_t geometry;          /* entries, and above them the buffer size */
    uint32_t options;
    uint32_t pdf_masks;
    uint16_t head;              /* the driver's index */
    uint16_t tail;              /* ours */

    /* Since the ring was enabled */
    struct {
        bool primed;            /* has had a doorbell */
        bool halted;            /* could not fetch a descriptor */
        bool busy;              /* has had frames and credit since clock */
        bool blocked;           /* the present wait has been counted */
        bool starved;
        bool stall_checked;     /* for the descriptor at tail */
        int idle_epoch;         /* a grant that ended before we started */
        int sent_epoch;         /* the grant that we last sent against */
        int64_t clock;          /* when the next frame can start */
        int64_t hold_until;
        uint32_t missed_limit;  /* a grant that came before we listened */
        int64_t regrant_at;     /* when that is repeated; 0: none was missed */
    } run;

    /* Since the host interface was reset */
    bool used;                  /* has been enabled */
    uint16_t last_tail;         /* where it last stopped */
    bool path_torn_down;
    bool hung;
    bool jammed;                /* its path will not drain */
} Usb4Ring;

/* The receiving side of a HopID on the cable */
typedef struct Usb4Hop {
    uint32_t lost;
    int64_t resync_at;
    bool blocked;               /* the present wait has been counted */
} Usb4Hop;

typedef struct Usb4Irq {
    uint32_t status;
    uint32_t enable;
    uint32_t due;               /* raised, and not yet sent */
    uint32_t stale;             /* set bits that will raise nothing */
    uint32_t late_ack;
    uint32_t misc;
    uint32_t map[4];
    uint32_t throttle[USB4_VECTORS];
    int64_t quiet_until[USB4_VECTORS];
    int64_t ack_at;
} Usb4Irq;

typedef enum Usb4AdapterId {
    USB4_LANE0,
    USB4_LANE1,
    USB4_NHI,
    USB4_ADAPTERS,
} Usb4AdapterId;

typedef struct Usb4Config {
    uint32_t router[USB4_CONFIG_DWORDS];
    uint32_t adapter[USB4_ADAPTERS][USB4_CONFIG_DWORDS];
    uint32_t path[USB4_ADAPTERS][2 * (USB4_MAX_HOP + 1)];
} Usb4Config;

typedef struct Usb4Link {
    Usb4Wire *wire;
    Usb4WireEnd *near;
    Usb4WireEnd *far;
    uint32_t generation;
    bool up;
    bool told_up;               /* the last event said "plugged" */
    bool owe_unplug;
    bool ring_bell;
    int64_t trained_at;
    int64_t announce_at;
    int64_t replug_at;
} Usb4Link;

struct Usb4Router {
    PCIDevice parent_obj;

    /* Properties */
    Usb4Panel *panel;
    char *profile_name;
    uint64_t uid;
    int32_t wire_fd;
    int32_t bell_fd;
    uint8_t end;
    uint8_t speed;
    uint32_t slowdown;
    bool plugged;
    bool errata;

    const Usb4Profile *profile;
    unsigned index;
    MemoryRegion mmio;
    QEMUBH *bh;
    QEMUTimer *timer;

    Usb4Ring ring[2][USB4_MAX_RINGS];
    Usb4Hop hop[USB4_MAX_HOP + 1];
    Usb4Irq irq;
    Usb4Config config;
    Usb4Link link;
    Usb4Stats stats;
    int64_t link_clock;         /* when the cable can take the next frame */
    int64_t ctl_hold_until;     /* when the peer's next packet arrives */
    GQueue late_replies;        /* to config requests; see ctl.c */
    int64_t reset_until;        /* when the interface reset is over */
    uint64_t events[USB4_FAULT_KINDS];  /* those that the errata have seen */
    unsigned logged[USB4_VIOLATION_KINDS];
    bool dead;
};

struct Usb4Panel {
    PCIDevice parent_obj;

    MemoryRegion mmio;
    Usb4Router *router[USB4_MAX_ROUTERS];
    unsigned routers;
    GPtrArray *faults;
    uint32_t expected;          /* mask of violations that a test provokes */
    uint32_t reply_len;
    bool failed;
    char text[USB4_PANEL_TEXT_MAX];
};

static inline int64_t usb4_now(void)
{
    return qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL);
}

static inline const char *usb4_dir_name(Usb4Dir dir)
{
    return dir == USB4_TX ? "tx" : "rx";
}

static inline Usb4RingStats *usb4_ring_stats(Usb4Router *s, Usb4Ring *r)
{
    return &s->stats.ring[r->dir][r->nr];
}

/* nhi.c */
void usb4_run(Usb4Router *s);
void usb4_run_at(Usb4Router *s, int64_t when);
void usb4_interface_reset(Usb4Router *s);
void usb4_wake_host(Usb4Router *s);

/* ring.c */
uint32_t usb4_ring_read(Usb4Ring *r, unsigned reg);
void usb4_ring_write(Usb4Router *s, Usb4Ring *r, unsigned reg, uint32_t val);
void usb4_ring_set_options(Usb4Router *s, Usb4Ring *r, uint32_t val);
unsigned usb4_ring_posted(const Usb4Ring *r);
bool usb4_ring_fetch(Usb4Router *s, Usb4Ring *r, Usb4Desc *desc);
bool usb4_ring_take(Usb4Router *s, Usb4Ring *r, const Usb4Desc *desc,
                    void *data);
void usb4_ring_give(Usb4Router *s, Usb4Ring *r, const Usb4Desc *desc,
                    void *data, unsigned len, uint32_t control);

static inline bool usb4_ring_enabled(const Usb4Ring *r)
{
    return r->options & USB4_RING_ENABLE;
}

static inline unsigned usb4_desc_len(const Usb4Desc *desc)
{
    return FIELD_EX32(desc->control, USB4_DESC, LEN) ?: USB4_FRAME_SIZE;
}

/* irq.c */
void usb4_irq_raise(Usb4Router *s, Usb4Ring *r);
void usb4_irq_ring_stopped(Usb4Router *s, Usb4Ring *r);
void usb4_irq_set_enable(Usb4Router *s, uint32_t enable);
void usb4_irq_ack(Usb4Router *s, uint32_t bits);
void usb4_irq_land_acks(Usb4Router *s);
uint32_t usb4_irq_read_status(Usb4Router *s);
void usb4_irq_run(Usb4Router *s);

/* ctl.c */
void usb4_ctl_run(Usb4Router *s);
bool usb4_ctl_hotplug(Usb4Router *s, bool unplug);

/* router.c */
void usb4_config_reset(Usb4Router *s);
bool usb4_config_access(Usb4Router *s, unsigned space, unsigned adapter,
                        unsigned offset, unsigned count, uint32_t *data,
                        bool write);
bool usb4_config_reports_plugs(Usb4Router *s);
int usb4_path_out(Usb4Router *s, unsigned ring);
Usb4Ring *usb4_path_in(Usb4Router *s, unsigned hop);
void usb4_path_clear_pending(Usb4Router *s);

/* link.c */
bool usb4_link_init(Usb4Router *s, Error **errp);
void usb4_link_exit(Usb4Router *s);
void usb4_link_run(Usb4Router *s);
void usb4_link_flush(Usb4Router *s);
void usb4_link_set_present(Usb4Router *s, bool present);
void usb4_link_set_width(Usb4Router *s, bool dual, bool bond);
void usb4_link_set_plugged(Usb4Router *s, bool plugged);
void usb4_link_set_dead(Usb4Router *s, bool dead);
void usb4_link_announce_later(Usb4Router *s);
bool usb4_link_carries(Usb4Router *s);
unsigned usb4_link_width(Usb4Router *s);
unsigned usb4_link_mbps(Usb4Router *s);
Usb4Frame *usb4_link_reserve(Usb4Router *s, unsigned hop);
void usb4_link_send(Usb4Router *s, unsigned hop);
Usb4Frame *usb4_link_peek(Usb4Router *s, unsigned hop);
void usb4_link_consume(Usb4Router *s, unsigned hop);

/* tunnel.c */
void usb4_tunnel_receive(Usb4Router *s);
void usb4_tunnel_transmit(Usb4Router *s);
void usb4_tunnel_tx_started(Usb4Router *s, Usb4Ring *r);
void usb4_tunnel_tx_stopping(Usb4Router *s, Usb4Ring *r);
void usb4_tunnel_out_enabled(Usb4Router *s, Usb4Ring *r);
bool usb4_tunnel_out_disabling(Usb4Router *s, Usb4Ring *r);
void usb4_tunnel_in_enabled(Usb4Router *s, unsigned hop);
bool usb4_tunnel_in_disabling(Usb4Router *s, unsigned hop);

/* fault.c */
Usb4Fault *usb4_fault_hit(Usb4Router *s, Usb4FaultKind kind, Usb4Ring *r,
                          int pdf);
bool usb4_fault_lasting(Usb4Router *s, Usb4FaultKind kind);
void usb4_fault_reboot(Usb4Panel *p);
void usb4_fault_frame(Usb4Router *s, Usb4Ring *r, Usb4Frame *frame);
void usb4_fault_power(bool comes_back);
bool usb4_fault_arm(Usb4Panel *p, char **words, Error **errp);
void usb4_fault_clear(Usb4Panel *p);
void usb4_fault_print(Usb4Panel *p, GString *out);
void usb4_fault_free(gpointer fault);

/* stats.c */
extern const char *const usb4_violation_names[USB4_VIOLATION_KINDS];
void usb4_violation(Usb4Router *s, Usb4Violation kind, const char *fmt, ...)
    G_GNUC_PRINTF(3, 4);
void usb4_stats_print(Usb4Panel *p, GString *out);
void usb4_state_print(Usb4Panel *p, GString *out);

#endif
