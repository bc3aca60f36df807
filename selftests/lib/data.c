// SPDX-License-Identifier: GPL-2.0-only
/*
 * Position-dependent test data and guard bytes
 */

#include <endian.h>

#include "test.h"

/* Odd, so that no word repeats within a stream */
#define STEP		0x9e3779b97f4a7c15ULL
#define GUARD		0xa5
#define CHUNK		(256 * KiB)

static uint64_t word_at(uint64_t seed, uint64_t pos)
{
	return (((seed + 1) << 36) + pos / 8) * STEP;
}

static uint8_t byte_at(uint64_t seed, uint64_t pos)
{
	/* The low bytes of a word have short periods, so the high ones lead */
	return word_at(seed, pos) >> (56 - pos % 8 * 8);
}

void data_fill(void *buf, size_t len, uint64_t seed, uint64_t pos)
{
	uint8_t *bytes = buf;
	uint64_t word;
	size_t i = 0;

	for (; i < len && (pos + i) % 8; i++)
		bytes[i] = byte_at(seed, pos + i);
	for (word = word_at(seed, pos + i); i + 8 <= len; i += 8, word += STEP) {
		uint64_t value = htobe64(word);

		memcpy(bytes + i, &value, 8);
	}
	for (; i < len; i++)
		bytes[i] = byte_at(seed, pos + i);
}

static void check_bytes(const uint8_t *bytes, size_t from, size_t to, uint64_t seed, uint64_t pos)
{
	for (size_t i = from; i < to; i++) {
		if (bytes[i] != byte_at(seed, pos + i))
			test_fail("byte %llu of stream %llu is %#x, expected %#x",
				  (unsigned long long)(pos + i), (unsigned long long)seed,
				  bytes[i], byte_at(seed, pos + i));
	}
}

void data_check(const void *buf, size_t len, uint64_t seed, uint64_t pos)
{
	size_t i = -pos % 8 < len ? -pos % 8 : len;
	uint64_t word, value;

	check_bytes(buf, 0, i, seed, pos);
	for (word = word_at(seed, pos + i); i + 8 <= len; i += 8, word += STEP) {
		memcpy(&value, buf + i, 8);
		if (value != htobe64(word))
			break;
	}
	check_bytes(buf, i, len, seed, pos);
}

void guard_fill(void *buf, size_t len)
{
	memset(buf, GUARD, len);
}

void guard_check(const void *buf, size_t len)
{
	const uint8_t *bytes = buf;
	uint64_t word;
	size_t i;

	for (i = 0; i + 8 <= len; i += 8) {
		memcpy(&word, bytes + i, 8);
		if (word != GUARD * 0x0101010101010101ULL)
			break;
	}
	for (; i < len; i++) {
		if (bytes[i] != GUARD)
			test_fail("guard byte %zu of %zu was overwritten with %#x",
				  i, len, bytes[i]);
	}
}

uint64_t random_range(uint64_t *state, uint64_t min, uint64_t max)
{
	*state = *state * 6364136223846793005ULL + 1;
	return min + (*state >> 32) % (max - min + 1);
}

void data_write(int fd, size_t len, uint64_t seed, uint64_t pos)
{
	char *buf = malloc(CHUNK);

	CHECK(buf);
	while (len) {
		size_t n = len < CHUNK ? len : CHUNK;

		data_fill(buf, n, seed, pos);
		n = SYS(write(fd, buf, n));
		CHECK_NE(n, 0);
		pos += n;
		len -= n;
	}
	free(buf);
}

void data_read(int fd, size_t len, uint64_t seed, uint64_t pos)
{
	char *buf = malloc(CHUNK);

	CHECK(buf);
	while (len) {
		size_t n = SYS(read(fd, buf, len < CHUNK ? len : CHUNK));

		if (!n)
			test_fail("end-of-file at %llu, %zu bytes early",
				  (unsigned long long)pos, len);
		data_check(buf, n, seed, pos);
		pos += n;
		len -= n;
	}
	free(buf);
}
