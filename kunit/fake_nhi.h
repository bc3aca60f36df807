/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A host interface in memory, for running the real ring code without hardware
 *
 * The controller does nothing by itself: a test tells it when to complete a
 * descriptor and when to deliver interrupts.
 *
 * With CONFIG_INDIRECT_IOMEM, as on UML, it sees each register access. Elsewhere
 * its registers are plain memory, and of several writes to one register between
 * two calls of fake_nhi_sync() it sees only the last.
 */

#ifndef TB_TEST_FAKE_NHI_H
#define TB_TEST_FAKE_NHI_H

#include <kunit/test.h>
#include <linux/thunderbolt.h>

/* All interrupt bits then fit into one register */
#define FAKE_NHI_MAX_HOPS	12

/**
 * struct fake_ring - The controller's side of a ring
 * @nhi: The controller
 * @ring: The driver's side, or %NULL if the ring is free
 * @next: Descriptor that is completed next
 * @limit: Descriptor that the doorbell points at
 * @doorbells: Writes to the doorbell of the enabled ring
 * @interrupts: Interrupts delivered
 */
struct fake_ring {
	struct fake_nhi *nhi;
	struct tb_ring *ring;
	unsigned int next;
	unsigned int limit;
	unsigned int doorbells;
	unsigned int interrupts;
};

/**
 * struct fake_nhi - A controller
 * @nhi: What the driver sees
 * @test: The test that owns it
 * @regs: Its registers
 * @status: Interrupt status. Only a bit that goes from 0 to 1 interrupts.
 * @raised: Interrupts that are on their way to the CPU
 * @accesses: Register reads and writes, with CONFIG_INDIRECT_IOMEM
 * @slots: Memory for @nhi's arrays of rings
 * @rings: TX rings and then RX rings, in the order of their interrupt bits
 */
struct fake_nhi {
	struct tb_nhi nhi;
	struct kunit *test;
	__le32 *regs;
	u32 status;
	u32 raised;
	unsigned int accesses;
	struct tb_ring *slots[2][FAKE_NHI_MAX_HOPS];
	struct fake_ring rings[2 * FAKE_NHI_MAX_HOPS];
};

/**
 * struct fake_frame - A frame as the controller handles it
 * @address: DMA address in its descriptor
 * @size: Bytes in it
 * @sof: Start of frame PDF
 * @eof: End of frame PDF
 * @errors: %RING_DESC_CRC_ERROR and %RING_DESC_BUFFER_OVERRUN on reception
 * @interrupt: Its descriptor asked for an interrupt
 */
struct fake_frame {
	dma_addr_t address;
	unsigned int size;
	u8 sof;
	u8 eof;
	u8 errors;
	bool interrupt;
};

/* The controller and its rings go away with the test */
struct fake_nhi *fake_nhi_create(struct kunit *test, unsigned int hop_count,
				 unsigned long quirks);
void fake_nhi_sync(struct fake_nhi *nhi);
unsigned int fake_nhi_interrupt(struct fake_nhi *nhi);
void fake_nhi_hang(struct fake_nhi *nhi);

struct fake_ring *fake_ring_alloc(struct fake_nhi *nhi, bool tx, int size);
void fake_ring_free(struct fake_ring *fake);
void fake_ring_start(struct fake_ring *fake);
void fake_ring_stop(struct fake_ring *fake);
unsigned int fake_ring_ready(struct fake_ring *fake);
unsigned int fake_ring_doorbells(struct fake_ring *fake);
bool fake_ring_masked(struct fake_ring *fake);
bool fake_ring_complete(struct fake_ring *fake, struct fake_frame *frame);

#endif
