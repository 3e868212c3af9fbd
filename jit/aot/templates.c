#include "jit/aot/templates.h"

#include <string.h>

#include "lib/base/embed.h"
#include "lib/base/strings.h"

EMBED(header_template, "jit/aot/templates/step.h.in");
EMBED(types_template, "jit/aot/templates/types.h");
EMBED(text_template, "jit/aot/templates/text.h");
EMBED(shares_template, "jit/plan/shares.h");
EMBED(team_template, "jit/runtime/team.h");
EMBED(launch_template, "jit/runtime/launch.h");
EMBED(values_template, "jit/aot/templates/values.h");
EMBED(cpu_template, "jit/aot/templates/cpu.h");
EMBED(call_template, "jit/aot/templates/call.h");
EMBED(state_template, "jit/aot/templates/state.h");
EMBED(files_template, "jit/aot/templates/files.h");

const char *step_template(void) {
    return header_template;
}

const char *shared_types(void) {
    return types_template;
}

// Each file includes those that it builds on, so that it compiles by itself. Joined, they need not.
const char *shared_runtime(Arena *arena, const char *probe) {
    const char *const parts[] = {text_template,   values_template, cpu_template,
                                 shares_template, team_template,   launch_template,
                                 call_template,   state_template,  files_template};
    Text text = {arena};
    if (probe) text_add(&text, "%s\n", probe);
    for (int i = 0; i < COUNT_OF(parts); i++)
        for (const char *line = parts[i]; *line; line = strchr(line, '\n') + 1)
            if (!after_prefix(line, "#include \"")) text_add(&text, "%.*s\n", (int)strcspn(line, "\n"), line);
    return text_string(&text);
}

static const Hole *hole_at(const char *at, const Hole *holes) {
    const Hole *longest = NULL;
    for (const Hole *hole = holes; hole->key; hole++)
        if (after_prefix(at, hole->key) && (!longest || strlen(hole->key) > strlen(longest->key)))
            longest = hole;
    return longest;
}

static void fill_line(Text *out, const char *at, const Hole *holes) {
    size_t start = out->length;
    bool has_hole = false;
    while (*at != '\n') {
        const Hole *hole = *at == '$' ? hole_at(at + 1, holes) : NULL;
        int length = hole ? (int)strlen(hole->key) + 1 : (int)strcspn(at + 1, "$\n") + 1;
        hole ? text_add(out, "%s", hole->text ? hole->text : "") : text_add(out, "%.*s", length, at);
        has_hole |= hole != NULL;
        at += length;
    }
    if (!has_hole || (out->length > start && out->characters[out->length - 1] != '\n')) text_add(out, "\n");
}

const char *template_fill(Arena *arena, const char *template, const Hole *holes) {
    Text out = {arena};
    bool is_kept = true;
    for (const char *line = template; *line; line = strchr(line, '\n') + 1) {
        const char *condition = after_prefix(line, "@if ");
        if (condition) {
            const char *text = hole_at(condition, holes)->text;
            is_kept = text && *text;
        } else if (after_prefix(line, "@end")) {
            is_kept = true;
        } else if (is_kept) {
            fill_line(&out, line, holes);
        }
    }
    return text_string(&out);
}
