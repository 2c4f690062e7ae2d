#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>

namespace ferry::test {

/// Checks a property with a fixed seed. RC_PARAMS chooses another, or more cases.
template <typename Property>
void check_property(Property property) {
    setenv("RC_PARAMS", "seed=1 max_success=200", 0);  // NOLINT(concurrency-mt-unsafe)
    EXPECT_TRUE(rc::check(property));
}

/// Returns a value from `min_value` to `max_value` inclusive, regardless of the case's size.
template <typename Number>
Number generate_in_range(Number min_value, Number max_value) {
    return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<Number>(min_value, max_value + 1));
}

}  // namespace ferry::test
