#pragma once

/// Marks what libferry.so exports. Everything else is compiled with hidden visibility.
#define FERRY_API __attribute__((visibility("default")))
