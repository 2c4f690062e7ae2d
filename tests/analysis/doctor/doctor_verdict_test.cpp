#include "analysis/doctor/doctor.h"
#include "support/errors.h"
#include "support/fake_sysfs.h"

namespace ferry::test {
namespace {

class DoctorVerdictTest : public testing::Test {
protected:
    DoctorVerdictTest() {
        sysfs.add_bridge("00:01.0");
        sysfs.add_gpu("01:00.0", "00:01.0");
    }

    [[nodiscard]] Verdict get_verdict() const {
        return doctor::make_doctor_report(read_system_state({sysfs.get_path()})).verdict();
    }

    FakeSysfs sysfs;
};

TEST_F(DoctorVerdictTest, FailsGpuWithoutUsableDriver) {
    sysfs.set_nvml_state("01:00.0", "");
    EXPECT_EQ(get_verdict(), Verdict::fail);
    sysfs.bind_driver("01:00.0", "nouveau");
    EXPECT_EQ(get_verdict(), Verdict::fail);
    sysfs.bind_driver("01:00.0", "nvidia");
    EXPECT_EQ(get_verdict(), Verdict::ok);
}

TEST_F(DoctorVerdictTest, EvaluatesOldLinkErrorsAgainstUptime) {
    sysfs.set_attribute("01:00.0", "aer_dev_correctable", "TOTAL_ERR_COR 20000");
    sysfs.write_file("proc/uptime", "8640000.12 1.00\n");
    EXPECT_EQ(get_verdict(), Verdict::ok);
    sysfs.write_file("proc/uptime", "3600.12 1.00\n");
    EXPECT_EQ(get_verdict(), Verdict::warn);
}

TEST_F(DoctorVerdictTest, WarnsOfOneOldFatalLinkError) {
    sysfs.set_attribute("01:00.0", "aer_dev_fatal", "TOTAL_ERR_FATAL 1");
    EXPECT_EQ(get_verdict(), Verdict::warn);
}

}  // namespace
}  // namespace ferry::test
