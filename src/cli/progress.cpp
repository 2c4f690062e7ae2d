#include "cli/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include "cli/environment.h"
#include "core/deadline.h"
#include "core/strings.h"
#include "platform/standard_streams.h"

namespace ferry::cli {
namespace {

class ProgressBar : NonCopyable {
public:
    ~ProgressBar() {
        if (is_visible_) erase_progress_bar();
    }

    void update(std::size_t done_count, std::size_t total_count, const std::string& next_name) {
        constexpr std::size_t width = 24;
        if (total_count == 0 || Clock::now() < next_update_) return;
        next_update_ = get_deadline(Seconds{0.05});
        is_visible_ = true;
        print_diagnostic(fmt::format("\r[{:.<{}}] {}/{} {:.30}\x1b[K",
                                     std::string(width * done_count / total_count, '#'), width,
                                     done_count + 1, total_count, escape_control_characters(next_name)));
    }

private:
    bool is_visible_ = false;
    Clock::time_point next_update_ = get_deadline(Seconds{0.2});
};

}  // namespace

bool can_redraw() { return isatty(STDERR_FILENO) != 0 && get_environment_variable("TERM") != "dumb"; }

void erase_progress_bar() {
    if (can_redraw()) print_diagnostic("\r\x1b[K");
}

ProgressCallback make_progress_bar() {
    if (!can_redraw()) return {};
    return std::bind_front(&ProgressBar::update, std::make_shared<ProgressBar>());
}

}  // namespace ferry::cli
