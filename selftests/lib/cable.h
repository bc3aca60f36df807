/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Cables, and the other users of their rings. A cable is named by its XDomain
 * device on this host, such as "0-2".
 */

#ifndef TB_SELFTEST_CABLE_H
#define TB_SELFTEST_CABLE_H

#include "test.h"

#define TB_DEVICES	"/sys/bus/thunderbolt/devices"
#define NHI_DRIVER	"/sys/bus/pci/drivers/thunderbolt"

/* Cables that lead to a host with USB4STREAM */
unsigned int cable_count(void);
/* Skips unless there are exactly @count */
void need_cables(unsigned int count);
/* Called on both hosts. Gives each its own name for host A's cable @n. */
const char *cable_shared(unsigned int n);
/* The same for both hosts, and for no other cable */
uint64_t cable_id(const char *cable);
/* In Gb/s */
unsigned int cable_speed(const char *cable);
/* The service with @key, such as "0-2.1", or NULL */
const char *cable_service(const char *cable, const char *key);

/* The PCI address of the model's controller 0 or 1 */
const char *controller_pci(unsigned int controller);
/* It stops answering until the case ends */
void controller_kill(unsigned int controller);
/* Its cable, or NULL */
const char *controller_cable(unsigned int controller);

/*
 * Called on both hosts. Brings thunderbolt-net up until the case ends, and
 * gives the name of the interface.
 */
const char *net_up(const char *cable);
/* The same on a controller of the model, once the interface is there */
const char *net_up_on(unsigned int controller);
const char *net_address(enum host whose);
/* Called on both hosts. Sends test data both ways over TCP. */
void check_net_works(void);

/* Gives the directory of a new plain stream. @name has at most 8 characters. */
const char *plain_stream_mkdir(const char *cable, const char *name);
/* Called on both hosts. Gives the device of a new one. Close it before the case ends. */
const char *plain_stream_create(const char *cable);
/* Called on both hosts */
void check_plain_stream_works(int fd);

#endif
