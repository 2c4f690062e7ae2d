#include "measure/options.h"

#include <fmt/format.h>

#include "core/engine.h"
#include "core/record_keys.h"
#include "pattern/pattern.h"

namespace ferry {

void check_option_range(std::string_view option, std::int64_t value, std::int64_t min, std::int64_t max) {
    if (value >= min && value <= max) return;
    throw Error(ErrorCode::bad_input,
                fmt::format("option '{}': invalid value {}; expected {} to {}", option, value, min, max));
}

void check_option_range(std::string_view option, Seconds value, Seconds min) {
    if (value >= min && value <= std::chrono::days(365)) return;
    throw Error(ErrorCode::bad_input, fmt::format("option '{}': invalid value {} s; expected {} to a year",
                                                  option, value.count(), to_string(min)));
}

void check_option_range(std::string_view option, Bytes value, Bytes min, Bytes max, Bytes alignment) {
    if (value >= min && value <= max && value == round_down(value, alignment)) return;
    throw Error(ErrorCode::bad_input,
                fmt::format("option '{}': invalid value {} B; expected {} to {}{}", option, value.count,
                            to_string(min), to_string(max),
                            alignment.count > 1 ? ", in multiples of " + to_string(alignment) : ""));
}

void validate_options(const SamplingOptions& options) {
    check_option_range("sample_count", options.sample_count.value_or(1), 1, max_sample_count);
    check_option_range("pass_count", options.pass_count.value_or(1), 1, max_pass_count);
    check_option_range("warmup_count", options.warmup_count, 0, max_sample_count);
    check_option_range("duration", options.duration.value_or(Seconds{}), Seconds{});
    check_option_range("budget", options.budget, Seconds{});
}

void validate_options(const MeasurementOptions& options) {
    validate_options(options.sampling);
    check_option_range("offset", options.offset, Bytes{}, max_offset, word_size);
    check_option_range("fill_words", std::ssize(options.fill_words), 0, max_cycle_words);
    check_option_range("worker_count_range", options.worker_count_range.min, 1, max_workers);
    check_option_range("slice_unit", options.engine.slice_unit, word_size, 4_GiB, word_size);
    const std::string& kernel = options.engine.kernel;
    if (!kernel.empty() && !std::ranges::contains(kernel_names, kernel))
        throw Error(ErrorCode::bad_input, "option 'kernel': invalid value " + quote(kernel),
                    suggest_name(kernel, kernel_names));
    const StrideConfig stride = options.engine.stride_config.value_or(StrideConfig{});
    check_option_range("unroll", stride.unroll, 1, StrideConfig::max_unroll);
    check_option_range("order_index", stride.order_index, 0, std::ssize(stride_orders) - 1);
}

void validate_options(const RunContext& context) {
    check_option_range("timeout", context.timeout, Seconds{1e-9});
}

Record describe_options(const MeasurementOptions& options, const RunContext& context) {
    Record record;
    record.set(setting_keys::verify, verify_mode_names.get_name(options.verify))
        .set(CountKey{"samples"}, options.sampling.sample_count)
        .set(setting_keys::duration_s, options.sampling.duration)
        .set(setting_keys::passes, options.sampling.pass_count)
        .set(CountKey{"warmups"}, options.sampling.warmup_count)
        .set(setting_keys::budget_s, options.sampling.budget)
        .set(SizeKey{"offset"}, options.offset)
        .set(setting_keys::timeout_s, context.timeout)
        .set(setting_keys::dry_run, context.dry_run);
    if (!options.engine.kernel.empty()) record.set(TextKey{"kernel"}, options.engine.kernel);
    if (context.fault != Fault::none) record.set(setting_keys::fault, fault_names.get_name(context.fault));
    return record;
}

void reject_fault(const RunContext& context, std::string_view command) {
    if (context.fault == Fault::none) return;
    throw Error(ErrorCode::bad_input, fmt::format("option 'fault': {} cannot inject the fault {}", command,
                                                  fault_names.get_name(context.fault)));
}

}  // namespace ferry
