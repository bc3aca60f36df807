/*
 * TCG plugin: what an x86-64 guest executes between two marks
 *
 * "tbstream bench" brackets each measured part with two no-ops. For each
 * part, this appends one line of JSON to the file given as "out=PATH": the
 * system calls, the bytes that the kernel moved with string instructions, and
 * the instructions executed at each address. A halted CPU executes none.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include <glib.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <qemu-plugin.h>

QEMU_PLUGIN_EXPORT int qemu_plugin_version = QEMU_PLUGIN_VERSION;

#define OPCODE(...) \
    { (const uint8_t[]) { __VA_ARGS__ }, sizeof((uint8_t[]) { __VA_ARGS__ }) }

typedef struct Opcode {
    const uint8_t *bytes;
    size_t size;
} Opcode;

static const Opcode mark_start = OPCODE(0x0f, 0x1f, 0x80, 1, 0x53, 0x42, 0x54);
static const Opcode mark_stop = OPCODE(0x0f, 0x1f, 0x80, 2, 0x53, 0x42, 0x54);
static const Opcode system_call = OPCODE(0x0f, 0x05);
static const Opcode rep_movsb = OPCODE(0xf3, 0xa4);
static const Opcode rep_movsq = OPCODE(0xf3, 0x48, 0xa5);

static FILE *out;
static qemu_plugin_u64 calls, copied;

/* From the address of a block to its counter of instructions */
static GHashTable *blocks;
static GMutex lock;

static qemu_plugin_u64 counter_new(void)
{
    return qemu_plugin_scoreboard_u64(
        qemu_plugin_scoreboard_new(sizeof(uint64_t)));
}

static uint64_t counter_take(qemu_plugin_u64 counter)
{
    uint64_t sum = qemu_plugin_u64_sum(counter);

    for (int cpu = 0; cpu < qemu_plugin_num_vcpus(); cpu++) {
        qemu_plugin_u64_set(counter, cpu, 0);
    }
    return sum;
}

static qemu_plugin_u64 block_counter(uint64_t address)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&lock);
    qemu_plugin_u64 *counter = g_hash_table_lookup(blocks, &address);

    if (!counter) {
        counter = g_new(qemu_plugin_u64, 1);
        *counter = counter_new();
        g_hash_table_insert(blocks, g_memdup2(&address, sizeof(address)),
                            counter);
    }
    return *counter;
}

/* Clears all counters, and prints them first if @report is not NULL */
static void mark(unsigned int cpu, void *report)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&lock);
    g_autoptr(GString) line = g_string_new(NULL);
    const char *separator = "";
    gpointer address, counter;
    GHashTableIter iter;

    g_string_printf(line, "{\"calls\": %" PRIu64 ", \"copied\": %" PRIu64
                    ", \"blocks\": {", counter_take(calls),
                    counter_take(copied));

    g_hash_table_iter_init(&iter, blocks);
    while (g_hash_table_iter_next(&iter, &address, &counter)) {
        uint64_t count = counter_take(*(qemu_plugin_u64 *)counter);

        if (count && report) {
            g_string_append_printf(line, "%s\"%" PRIx64 "\": %" PRIu64,
                                   separator, *(uint64_t *)address, count);
            separator = ", ";
        }
    }

    if (report) {
        fprintf(out, "%s}}\n", line->str);
        fflush(out);
    }
}

static bool insn_is(struct qemu_plugin_insn *insn, const Opcode *opcode)
{
    uint8_t bytes[16];

    return qemu_plugin_insn_data(insn, bytes, sizeof(bytes)) == opcode->size &&
           !memcmp(bytes, opcode->bytes, opcode->size);
}

static void translate(qemu_plugin_id_t id, struct qemu_plugin_tb *tb)
{
    uint64_t address = qemu_plugin_tb_vaddr(tb);
    size_t count = qemu_plugin_tb_n_insns(tb);
    bool kernel = (int64_t)address < 0;

    /* User space is not broken down */
    qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(
        tb, QEMU_PLUGIN_INLINE_ADD_U64, block_counter(kernel ? address : 0),
        count);

    for (size_t i = 0; i < count; i++) {
        struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(tb, i);
        int width = insn_is(insn, &rep_movsq) ? 8 : insn_is(insn, &rep_movsb);

        if (kernel && width) {
            qemu_plugin_register_vcpu_mem_inline_per_vcpu(
                insn, QEMU_PLUGIN_MEM_W, QEMU_PLUGIN_INLINE_ADD_U64, copied,
                width);
        } else if (insn_is(insn, &system_call)) {
            qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
                insn, QEMU_PLUGIN_INLINE_ADD_U64, calls, 1);
        } else if (insn_is(insn, &mark_start) || insn_is(insn, &mark_stop)) {
            qemu_plugin_register_vcpu_insn_exec_cb(
                insn, mark, QEMU_PLUGIN_CB_NO_REGS,
                insn_is(insn, &mark_stop) ? out : NULL);
        }
    }
}

QEMU_PLUGIN_EXPORT int qemu_plugin_install(qemu_plugin_id_t id,
                                           const qemu_info_t *info,
                                           int argc, char **argv)
{
    if (argc != 1 || !g_str_has_prefix(argv[0], "out=")) {
        fprintf(stderr, "cost: the only argument is out=PATH\n");
        return -1;
    }

    out = fopen(argv[0] + strlen("out="), "a");
    if (!out) {
        perror(argv[0]);
        return -1;
    }

    calls = counter_new();
    copied = counter_new();
    blocks = g_hash_table_new(g_int64_hash, g_int64_equal);
    qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
    return 0;
}
