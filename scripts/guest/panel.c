// SPDX-License-Identifier: GPL-2.0-only
/*
 * Talk to the model's panel. It is a PCI device of its own, so it answers
 * whatever state the controllers and their driver are in.
 */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "panel-abi.h"
#include "panel.h"

static union {
	uint32_t dwords[USB4_PANEL_TEXT_MAX / 4];
	char bytes[USB4_PANEL_TEXT_MAX + 1];
} text;

static unsigned int read_id(const char *device, const char *name)
{
	char path[PATH_MAX];
	unsigned int id;
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", device, name);
	file = fopen(path, "re");
	if (!file)
		return 0;
	if (fscanf(file, "%x", &id) != 1)
		id = 0;
	fclose(file);
	return id;
}

static int panel_open(void)
{
	char path[PATH_MAX] = "";
	glob_t found;

	if (!glob("/sys/bus/pci/devices/*:00:*.0", 0, NULL, &found)) {
		for (char **dev = found.gl_pathv; *dev && !*path; dev++)
			if (read_id(*dev, "device") == USB4_PANEL_DEVICE &&
			    read_id(*dev, "vendor") == USB4_PANEL_VENDOR)
				snprintf(path, sizeof(path), "%s/resource0", *dev);
		globfree(&found);
	}
	errno = ENODEV;
	return *path ? open(path, O_RDWR | O_CLOEXEC) : -1;
}

/* Each access must be a single one of 32 bits, made in program order. */
static uint32_t panel_read(uint32_t *bar, size_t offset)
{
	return __atomic_load_n(bar + offset / 4, __ATOMIC_ACQUIRE);
}

static void panel_write(uint32_t *bar, size_t offset, uint32_t value)
{
	__atomic_store_n(bar + offset / 4, value, __ATOMIC_RELEASE);
}

static int panel_exchange(uint32_t *bar, size_t len)
{
	for (size_t at = 0; at < len; at += 4)
		panel_write(bar, USB4_PANEL_TEXT + at, text.dwords[at / 4]);
	panel_write(bar, USB4_PANEL_RUN, len);

	len = panel_read(bar, USB4_PANEL_RUN);
	if (len > USB4_PANEL_TEXT_MAX) {
		strcpy(text.bytes, "the panel does not answer");
		return -1;
	}
	for (size_t at = 0; at < len; at += 4)
		text.dwords[at / 4] = panel_read(bar, USB4_PANEL_TEXT + at);
	text.bytes[len] = '\0';
	return panel_read(bar, USB4_PANEL_FAILED) ? -1 : 0;
}

int panel_run(const char *const *words, const char **reply)
{
	uint32_t *bar = MAP_FAILED;
	size_t len = 0;
	int fd, ret = -1;

	*reply = text.bytes;
	for (; *words; words++) {
		size_t size = strlen(*words) + 1;

		if (size > USB4_PANEL_TEXT_MAX - len) {
			*reply = "the command is too long";
			return -1;
		}
		memcpy(text.bytes + len, *words, size);
		len += size;
	}

	/* There is one mailbox, so its users take turns. */
	fd = panel_open();
	if (fd >= 0 && !flock(fd, LOCK_EX))
		bar = mmap(NULL, USB4_PANEL_SIZE, PROT_READ | PROT_WRITE,
			   MAP_SHARED, fd, 0);
	if (bar == MAP_FAILED) {
		snprintf(text.bytes, sizeof(text.bytes),
			 "cannot reach the model: %s", strerror(errno));
	} else {
		ret = panel_exchange(bar, len);
		munmap(bar, USB4_PANEL_SIZE);
	}
	if (fd >= 0)
		close(fd);
	return ret;
}
