// Tells AddressSanitizer which parts of an allocation are not in use. In other builds this is nothing.
#pragma once

#include <stddef.h>

#ifndef __has_feature
#define __has_feature(feature) 0 // NOLINT(bugprone-reserved-identifier): gcc has it from 14 on
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { IS_SANITIZED = 1, RED_ZONE = 16 }; // the bytes that stay poisoned after each object
#define poison ASAN_POISON_MEMORY_REGION
#define unpoison ASAN_UNPOISON_MEMORY_REGION
#else
enum { IS_SANITIZED = 0, RED_ZONE = 0 };
static inline void poison(const void *start, size_t size) {}
static inline void unpoison(const void *start, size_t size) {}
#endif
