// Reads a user's array of settings, and checks each against its name and domain.
#include "lib/train/settings.h"

int find_named(const void *table, int count, size_t size, const char *name, const char *noun) {
    REQUIRE_GIVEN(name);
    for (int i = 0; i < count; i++)
        if (same_string(*(const char *const *)((const char *)table + i * size), name)) return i;
    SCRATCH_ARENA(scratch);
    Text names = {scratch};
    for (int i = 0; i < count; i++)
        text_add(&names, "%s%s", i ? ", " : "", *(const char *const *)((const char *)table + i * size));
    fail(SJ_ERROR_ARGUMENT, "there is no %s '%s'; the choices are: %s", noun, name, text_string(&names));
}

int setting_index(const Setting *known, const char *name) {
    int count = 0;
    while (known[count].name) count++;
    return find_named(known, count, sizeof *known, name, "setting");
}

const Interval *domain_interval(Domain domain) {
    static const Interval intervals[] = {
        [DOMAIN_FLAG] = {0, 1, true, true, true, "0 or 1"},
        [DOMAIN_REAL] = {-INFINITY, INFINITY, false, false, false, "finite"},
        [DOMAIN_NOT_NEGATIVE] = {0, INFINITY, true, false, false, "finite and not negative"},
        [DOMAIN_POSITIVE] = {0, INFINITY, false, false, false, "finite and positive"},
        [DOMAIN_FRACTION] = {0, 1, true, true, false, "from 0 to 1"},
        [DOMAIN_BELOW_ONE] = {0, 1, true, false, false, "at least 0 and below 1"},
        [DOMAIN_INTEGER] = {-0x1p53, 0x1p53, true, true, true, "a whole number"},
        [DOMAIN_INDEX] = {0, 0x1p53, true, true, true, "a whole number from 0"},
        [DOMAIN_COUNT] = {1, 0x1p53, true, true, true, "a whole number from 1"},
    };
    return &intervals[domain];
}

void setting_check(const Setting *setting, double value) {
    const Interval *allowed = domain_interval(setting->domain);
    bool holds = (allowed->has_low ? value >= allowed->low : value > allowed->low) &&
                 (allowed->has_high ? value <= allowed->high : value < allowed->high) &&
                 (!allowed->is_whole || value == floor(value));
    REQUIRE(holds, SJ_ERROR_ARGUMENT, "'%s' must be %s, not %g", setting->name, allowed->phrase, value);
}

Settings settings_read(Arena *arena, const Setting *known, const sj_setting *given) {
    Settings settings = {known};
    for (; given && given->name; given++) {
        const Setting *entry = &known[setting_index(known, given->name)];
        setting_check(entry, given->value);
        REQUIRE(entry->is_list || !setting_count(&settings, entry->name), SJ_ERROR_ARGUMENT,
                "'%s' is given twice", entry->name);
        PUSH(arena, settings.given, {entry->name, given->value});
    }
    for (; known->name; known++)
        REQUIRE(!isnan(known->fallback) || setting_count(&settings, known->name), SJ_ERROR_ARGUMENT,
                "the setting '%s' is missing", known->name);
    return settings;
}

int setting_count(const Settings *settings, const char *name) {
    int count = 0;
    FOR_EACH (given, settings->given) count += same_string(given->name, name);
    return count;
}

double setting_at(const Settings *settings, const char *name, int index) {
    double value = settings->known[setting_index(settings->known, name)].fallback;
    FOR_EACH (given, settings->given)
        if (same_string(given->name, name) && index-- >= 0) value = given->value;
    return value;
}

double setting(const Settings *settings, const char *name) {
    return setting_at(settings, name, 0);
}

void setting_require_count(const Settings *settings, const char *name, int count, const char *noun) {
    int given = setting_count(settings, name);
    REQUIRE(given <= 1 || given == count, SJ_ERROR_ARGUMENT,
            "'%s' is given %d times; give it once, or once for each of the %d %s", name, given, count, noun);
}
