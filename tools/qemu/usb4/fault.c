/*
 * USB4 host router: faults that a test can arm
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qemu/cutils.h"
#include "qemu/log.h"
#include "system/runstate.h"
#include "usb4.h"
#include "trace.h"

#define MAX_FAULTS  64
#define MAX_MS      3600000
#define ALL_PDFS    0xffff

/* The options that a kind takes, beside those that all take */
#define HAS_DIR     BIT(0)      /* acts on one direction, tx unless told */
#define HAS_RING    BIT(1)      /* acts on data rings */
#define HAS_PDF     BIT(2)
#define HAS_MS      BIT(3)
#define HAS_TO      BIT(4)
#define LASTS       BIT(5)      /* stays armed over a reboot */
#define ON_FRAME    (HAS_DIR | HAS_RING | HAS_PDF)
#define ON_PACKET   (HAS_DIR | HAS_PDF)

static const struct {
    const char *name;
    unsigned options;
    unsigned count;
    unsigned ms;
    unsigned erratum;   /* strikes every nth event of a profile with errata */
} kinds[USB4_FAULT_KINDS] = {
    [USB4_FAULT_CRC] = { "crc", ON_FRAME, 1 },
    [USB4_FAULT_OVERRUN] = { "overrun", ON_FRAME, 1 },
    [USB4_FAULT_LOSE] = { "lose", ON_FRAME, 1 },
    [USB4_FAULT_SILENT] = { "silent", ON_FRAME, 0 },
    [USB4_FAULT_EOF] = { "eof", ON_FRAME | HAS_TO, 0 },
    [USB4_FAULT_PULL] = { "pull", ON_FRAME | HAS_MS, 1 },
    [USB4_FAULT_DEAD] = { "dead", ON_FRAME, 1 },
    [USB4_FAULT_POWER_CUT] = { "power-cut", ON_FRAME, 1 },
    [USB4_FAULT_POWER_OFF] = { "power-off", ON_FRAME, 1 },
    [USB4_FAULT_STALL] = { "stall", HAS_RING | HAS_MS, 1, 150 },
    [USB4_FAULT_EMPTY_STALL] = { "empty-stall", HAS_RING | HAS_MS, 0, 150 },
    [USB4_FAULT_NO_CREDIT] = { "no-credit", HAS_RING, 0 },
    [USB4_FAULT_LOSE_GRANT] = { "lose-grant", HAS_RING | HAS_MS, 0, 1000 },
    [USB4_FAULT_REUSE_HANG] = { "reuse-hang", HAS_RING, 1, 0, 100 },
    [USB4_FAULT_RESTART_HANG] = { "restart-hang", HAS_RING, 1 },
    [USB4_FAULT_KEEP_INDEX] = { "keep-index", HAS_RING, 0 },
    [USB4_FAULT_RESTART_STARVE] = { "restart-starve", HAS_RING, 0, 0, 1 },
    [USB4_FAULT_STUCK_PENDING] = { "stuck-pending", HAS_RING, 0 },
    [USB4_FAULT_LINK_DEATH] = { "link-death", HAS_RING, 1 },
    [USB4_FAULT_LATE_ACK] = { "late-ack", HAS_RING | HAS_MS, 0, 5, 1 },
    [USB4_FAULT_STALE_STATUS] = { "stale-status", HAS_RING, 0, 0, 1 },
    [USB4_FAULT_CTL_LOSE] = { "ctl-lose", ON_PACKET, 1 },
    [USB4_FAULT_CTL_DELAY] = { "ctl-delay", ON_PACKET | HAS_MS, 1, 150 },
    [USB4_FAULT_CTL_ERROR] = { "ctl-error", ON_PACKET, 1 },
    [USB4_FAULT_MUTE] = { "mute", 0, 0 },
    [USB4_FAULT_LATE_REPLY] = { "late-reply", 0, 1 },
    [USB4_FAULT_ONE_TUNNEL] = { "one-tunnel", 0, 0 },
    [USB4_FAULT_KEEP_LINK] = { "keep-link", LASTS, 0 },
    [USB4_FAULT_FIRMWARE] = { "firmware", LASTS, 0 },
    [USB4_FAULT_NEW_UID] = { "new-uid", LASTS, 0 },
};

static bool fault_applies(Usb4Fault *f, Usb4Router *s, Usb4Ring *r, int pdf)
{
    unsigned options = kinds[f->kind].options;

    if ((options & HAS_RING) && !r->nr) {
        return false;
    }
    return (f->controller < 0 || f->controller == s->index) &&
           (f->ring < 0 || f->ring == r->nr) &&
           (!(options & HAS_DIR) || f->dir == r->dir) &&
           (pdf < 0 || (f->pdfs & BIT(pdf)));
}

/* Count one event, and say whether the fault strikes it. */
static bool fault_strikes(Usb4Fault *f)
{
    if (f->after) {
        f->after--;
        return false;
    }
    if (!f->left) {
        if (f->one_in ? g_rand_int_range(f->rand, 0, f->one_in) : f->fired) {
            return false;
        }
        f->left = f->count ?: INT64_MAX;
    }
    f->left--;
    f->fired++;
    return true;
}

/* The faults that are on record for a profile strike without being armed. */
static Usb4Fault *fault_erratum(Usb4Router *s, Usb4FaultKind kind, Usb4Ring *r)
{
    static Usb4Fault errata[USB4_FAULT_KINDS];

    if (!kinds[kind].erratum || !s->errata || !s->profile->errata || !r->nr ||
        ++s->events[kind] % kinds[kind].erratum) {
        return NULL;
    }
    trace_usb4_fault(s->index, kinds[kind].name, r->nr);
    errata[kind].ms = kinds[kind].ms;
    return &errata[kind];
}

/* An event has happened on a ring. Returns the fault that strikes it. */
Usb4Fault *usb4_fault_hit(Usb4Router *s, Usb4FaultKind kind, Usb4Ring *r,
                          int pdf)
{
    GPtrArray *faults = s->panel->faults;
    Usb4Fault *hit = NULL;

    for (unsigned i = 0; i < faults->len; i++) {
        Usb4Fault *f = faults->pdata[i];

        if (f->kind == kind && fault_applies(f, s, r, pdf) &&
            fault_strikes(f)) {
            trace_usb4_fault(s->index, kinds[kind].name, r->nr);
            hit = f;
        }
    }
    return hit ?: fault_erratum(s, kind, r);
}

/* The same for an event of the whole router */
bool usb4_fault_lasting(Usb4Router *s, Usb4FaultKind kind)
{
    return usb4_fault_hit(s, kind, &s->ring[USB4_TX][0], -1);
}

/* Disarm the faults that a reboot ends. */
void usb4_fault_reboot(Usb4Panel *p)
{
    for (unsigned i = p->faults->len; i--;) {
        Usb4Fault *f = p->faults->pdata[i];

        if (!(kinds[f->kind].options & LASTS)) {
            g_ptr_array_remove_index(p->faults, i);
        }
    }
}

/* The log line tells whoever runs QEMU that this was no crash. */
void usb4_fault_power(bool comes_back)
{
    qemu_log("usb4: power %s\n", comes_back ? "cut" : "off");
    if (comes_back) {
        qemu_system_reset_request(SHUTDOWN_CAUSE_GUEST_RESET);
    } else {
        qemu_system_shutdown_request(SHUTDOWN_CAUSE_GUEST_SHUTDOWN);
    }
}

static void fault_lose_power(Usb4Panel *p, bool comes_back)
{
    for (unsigned i = 0; i < p->routers; i++) {
        p->router[i]->dead = true;
        usb4_link_set_present(p->router[i], false);
    }
    usb4_fault_power(comes_back);
}

/* A data frame leaves or reaches a ring. */
void usb4_fault_frame(Usb4Router *s, Usb4Ring *r, Usb4Frame *frame)
{
    int pdf = frame->eof;
    Usb4Fault *f;

    if (!(s->profile->eofs & BIT(pdf))) {
        frame->flags |= USB4_FRAME_LOST;
    }
    if (!s->panel->faults->len) {
        return;
    }
    if (usb4_fault_hit(s, USB4_FAULT_CRC, r, pdf)) {
        frame->flags |= USB4_FRAME_CRC;
    }
    if (usb4_fault_hit(s, USB4_FAULT_OVERRUN, r, pdf)) {
        frame->flags |= USB4_FRAME_OVERRUN;
    }
    if (usb4_fault_hit(s, USB4_FAULT_LOSE, r, pdf)) {
        frame->flags |= USB4_FRAME_LOST;
    }
    if (usb4_fault_hit(s, USB4_FAULT_SILENT, r, pdf)) {
        frame->flags |= USB4_FRAME_LOST;
    }

    f = usb4_fault_hit(s, USB4_FAULT_EOF, r, pdf);
    if (f && f->to < 0) {
        frame->flags |= USB4_FRAME_LOST;
    } else if (f) {
        frame->eof = f->to;
    }

    f = usb4_fault_hit(s, USB4_FAULT_PULL, r, pdf);
    if (f) {
        usb4_link_set_plugged(s, false);
        if (f->ms) {
            s->link.replug_at = usb4_now() + f->ms * SCALE_MS;
        }
        usb4_run_at(s, usb4_now());
    }
    if (usb4_fault_hit(s, USB4_FAULT_DEAD, r, pdf)) {
        s->dead = true;
        usb4_run_at(s, usb4_now());
    }
    if (usb4_fault_hit(s, USB4_FAULT_POWER_CUT, r, pdf)) {
        fault_lose_power(s->panel, true);
    }
    if (usb4_fault_hit(s, USB4_FAULT_POWER_OFF, r, pdf)) {
        fault_lose_power(s->panel, false);
    }
}

static bool parse_number(const char *key, const char *text, int64_t min,
                         int64_t max, int64_t *val, Error **errp)
{
    if (qemu_strtoi64(text, NULL, 10, val) || *val < min || *val > max) {
        error_setg(errp, "%s must be a number from %" PRId64 " to %" PRId64
                   ", not '%s'", key, min, max, text);
        return false;
    }
    return true;
}

static bool parse_pdfs(Usb4Fault *f, const char *text, Error **errp)
{
    g_auto(GStrv) items = g_strsplit(*text ? text : ",", ",", -1);
    int64_t pdf;

    f->pdfs = 0;
    for (char **item = items; *item; item++) {
        if (!parse_number("pdf", *item, 0, 15, &pdf, errp)) {
            return false;
        }
        f->pdfs |= BIT(pdf);
    }
    return true;
}

static bool parse_option(Usb4Panel *p, Usb4Fault *f, const char *word,
                         Error **errp)
{
    const struct {
        const char *key;
        unsigned needs;
        int64_t *val;
        int64_t min;
        int64_t max;
    } numbers[] = {
        { "controller", 0, &f->controller, 0, p->routers - 1 },
        { "ring", HAS_RING, &f->ring, 1, p->router[0]->profile->rings - 1 },
        { "after", 0, &f->after, 0, INT64_MAX },
        { "count", 0, &f->count, 0, INT64_MAX },
        { "one-in", 0, &f->one_in, 1, INT32_MAX },
        { "seed", 0, &f->seed, 0, UINT32_MAX },
        { "ms", HAS_MS, &f->ms, 0, MAX_MS },
        { "to", HAS_TO, &f->to, 0, 15 },
    };
    unsigned options = kinds[f->kind].options;
    const char *rest;

    for (unsigned i = 0; i < ARRAY_SIZE(numbers); i++) {
        if (!(numbers[i].needs & ~options) &&
            strstart(word, numbers[i].key, &rest) && *rest == '=') {
            return parse_number(numbers[i].key, rest + 1, numbers[i].min,
                                numbers[i].max, numbers[i].val, errp);
        }
    }
    if ((options & HAS_PDF) && strstart(word, "pdf=", &rest)) {
        return parse_pdfs(f, rest, errp);
    }
    if ((options & HAS_DIR) &&
        (!strcmp(word, "dir=tx") || !strcmp(word, "dir=rx"))) {
        f->dir = strcmp(word, "dir=tx") ? USB4_RX : USB4_TX;
        return true;
    }
    error_setg(errp, "fault %s does not take '%s'", kinds[f->kind].name, word);
    return false;
}

static void fault_set_unknown(const char *name, Error **errp)
{
    g_autoptr(GString) names = g_string_new(NULL);

    for (unsigned kind = 0; kind < USB4_FAULT_KINDS; kind++) {
        g_string_append_printf(names, " %s", kinds[kind].name);
    }
    error_setg(errp, "no fault '%s'; there are:%s", name, names->str);
}

/* @words is a kind and its KEY=VALUE options. */
bool usb4_fault_arm(Usb4Panel *p, char **words, Error **errp)
{
    Usb4Fault f = {
        .controller = -1, .ring = -1, .pdfs = ALL_PDFS, .count = -1, .to = -1,
    };

    while (f.kind < USB4_FAULT_KINDS && strcmp(kinds[f.kind].name, *words)) {
        f.kind++;
    }
    if (f.kind == USB4_FAULT_KINDS) {
        fault_set_unknown(*words, errp);
        return false;
    }
    if (p->faults->len == MAX_FAULTS) {
        error_setg(errp, "%d faults are armed; clear them first", MAX_FAULTS);
        return false;
    }

    f.ms = kinds[f.kind].ms;
    while (*++words) {
        if (!parse_option(p, &f, *words, errp)) {
            return false;
        }
    }
    if (f.count < 0) {
        f.count = f.one_in ? 1 : kinds[f.kind].count;
    }
    f.rand = g_rand_new_with_seed(f.seed);
    g_ptr_array_add(p->faults, g_memdup2(&f, sizeof(f)));
    return true;
}

void usb4_fault_free(gpointer fault)
{
    g_rand_free(((Usb4Fault *)fault)->rand);
    g_free(fault);
}

/* Disarm everything, and undo the damage that would last until a reboot. */
void usb4_fault_clear(Usb4Panel *p)
{
    g_ptr_array_set_size(p->faults, 0);
    for (unsigned i = 0; i < p->routers; i++) {
        Usb4Router *s = p->router[i];

        /* It has missed writes, so its rings may point at freed memory. */
        if (s->dead) {
            s->dead = false;
            usb4_interface_reset(s);
        }
        for (unsigned nr = 0; nr < USB4_MAX_RINGS; nr++) {
            s->ring[USB4_TX][nr].hung = false;
            s->ring[USB4_TX][nr].jammed = false;
            s->ring[USB4_TX][nr].run.starved = false;
            s->ring[USB4_TX][nr].run.hold_until = 0;
            s->ring[USB4_TX][nr].run.regrant_at = 0;
        }
        s->irq.due |= s->irq.stale;
        s->irq.stale = 0;
        usb4_path_clear_pending(s);
        usb4_link_set_dead(s, false);
    }
}

void usb4_fault_print(Usb4Panel *p, GString *out)
{
    uint64_t fired = 0;

    for (unsigned i = 0; i < p->faults->len; i++) {
        Usb4Fault *f = p->faults->pdata[i];

        g_string_append_printf(out, "fault%u.kind=%s\nfault%u.fired=%" PRIu64
                               "\n", i, kinds[f->kind].name, i, f->fired);
        fired += f->fired;
    }
    g_string_append_printf(out, "faults.armed=%u\nfaults.fired=%" PRIu64 "\n",
                           p->faults->len, fired);
}
