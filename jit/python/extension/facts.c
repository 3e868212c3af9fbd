// Facts: the guards that look at one object which the entry holds, such as a dict, a class or a function.
//
// Most guards are of this kind, and they hardly ever fail. So once a fact's checks have passed, it notes the
// few words of memory that their outcome rests on, its witnesses. A call compares those, which takes about a
// cycle each, and runs a fact's checks again only when one of its own has changed.
#include "jit/python/extension/extension.h"

#if KNOWS_INTERPRETER
#define Py_BUILD_CORE 1
#undef _PyGC_FINALIZED // which the internal headers define in their own way
#include <internal/pycore_dict.h>
#endif

enum { MAX_WITNESSES = 64 };

// A word that points to others comes before them, so none is read after its memory has been freed.
typedef struct Testimony {
    Witness items[MAX_WITNESSES];
    int count;           // 0 if nothing can vouch for the fact
    bool has_references; // whether it takes an object at the same address for the same object
} Testimony;

static const uintptr_t zero;
static const Witness agreeing = {&zero, 0}, dissenting = {&zero, 1};

static void add(Testimony *testimony, const void *address, Py_ssize_t words) {
    for (const uintptr_t *word = address; words--; word++)
        testimony->items[testimony->count++] = (Witness){word, *word};
}

#if KNOWS_INTERPRETER
#if PY_MINOR_VERSION >= 14
// A dict has no version, so a watcher counts its changes. Two dicts that share a counter only cost more
// checks.
static uintptr_t *changes_of(const void *dict) {
    enum { BITS = 12 };
    static uintptr_t changes[1 << BITS];
    return &changes[(uintptr_t)dict * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BITS)]; // Fibonacci hashing
}

static int count_change(PyDict_WatchEvent event, PyObject *dict, PyObject *key, PyObject *value) {
    ++*changes_of(dict);
    return 0;
}

// Nothing vouches for a dict if other tools have taken all of Python's watchers.
static void add_version(Testimony *testimony, PyDictObject *dict) {
    static int watcher = -1;
    if (watcher < 0) watcher = PyDict_AddWatcher(count_change);
    if (watcher >= 0 && PyDict_Watch(watcher, (PyObject *)dict) == 0)
        add(testimony, changes_of(dict), 1);
    else
        PyErr_Clear();
}
#else
static void add_version(Testimony *testimony, PyDictObject *dict) {
    add(testimony, &dict->ma_used + 1, 1); // ma_version_tag, which cannot be named without a warning
}
#endif

static void add_dict(Testimony *testimony, PyDictObject *dict, const Script *checks) {
    testimony->has_references = false;
#if PY_MINOR_VERSION >= 13
    // An instance changes the values that it shares with its dict without giving that a new version.
    if (dict->ma_values) {
        FOR_EACH (check, *checks)
            if (check->opcode == KEYS) return;
        if (dict->ma_values->capacity >= MAX_WITNESSES) return;
        testimony->has_references = true;
        add(testimony, &dict->ma_values, 1);
        add(testimony, dict->ma_values->values, dict->ma_values->capacity);
        return;
    }
#endif
    add_version(testimony, dict);
}
#else
static void add_dict(Testimony *testimony, PyDictObject *dict, const Script *checks) {}
#endif

static void add_list(Testimony *testimony, const PyListObject *list) {
    if (Py_SIZE(list) + 2 > MAX_WITNESSES) return;
    add(testimony, &list->ob_base.ob_size, 1);
    add(testimony, &list->ob_item, 1);
    add(testimony, list->ob_item, Py_SIZE(list));
}

static void testify(Testimony *testimony, const Script *checks, const Frame *frame) {
    PyObject *subject = operand_value(frame, checks->items[0].operands[0]);
    testimony->count = 0;
    testimony->has_references = true;
    switch (checks->items[0].opcode) {
    case TYPE: add(testimony, &subject->ob_type, 1); break;
    case DICT: add(testimony, _PyObject_GetDictPtr(subject), 1); break;
    case VERSION: add(testimony, &((PyTypeObject *)subject)->tp_version_tag, 1); break;
    case FIELD: add(testimony, &((PyCellObject *)subject)->ob_ref, 1); break;
    case FUNCTION:
        add(testimony, &((PyFunctionObject *)subject)->func_code, 1);
        add(testimony, &((PyFunctionObject *)subject)->func_defaults, 1);
        add(testimony, &((PyFunctionObject *)subject)->func_kwdefaults, 1);
        break;
    default:
        if (PyDict_Check(subject))
            add_dict(testimony, (PyDictObject *)subject, checks);
        else
            add_list(testimony, (PyListObject *)subject);
    }
}

Facts facts_parse(Arena *arena, PyObject *scripts, PyObject *const *constants) {
    int count = (int)PyList_GET_SIZE(scripts);
    Facts facts = {NEW_ARRAY(arena, Fact, count), count};
    for (int i = 0; i < count; i++) {
        Testimony testimony;
        Script checks = script_parse(arena, PyList_GET_ITEM(scripts, i));
        testify(&testimony, &checks, &(Frame){constants});
        facts.items[i] = (Fact){checks, facts.check_count, facts.witness_count, MAX(testimony.count, 1)};
        facts.check_count += checks.count;
        facts.witness_count += facts.items[i].witness_count;
    }
    facts.witnesses = NEW_ARRAY(arena, Witness, facts.witness_count);
    facts.owners = NEW_ARRAY(arena, const Fact *, facts.witness_count);
    FOR_EACH (fact, facts)
        for (int at = fact->first_witness; at < fact->first_witness + fact->witness_count; at++) {
            facts.witnesses[at] = dissenting;
            facts.owners[at] = fact;
        }
    return facts;
}

// The testimony is taken first, since a check may run Python, and so let another thread change the object.
static int check_again(const Fact *fact, Witness *witnesses, Frame *frame) {
    Testimony testimony;
    testify(&testimony, &fact->checks, frame);
    frame->has_met_copy = false;
    int passed = script_run(&fact->checks, frame);
    // The entry does not hold an equal copy of a number, so another number could take that one's address.
    bool vouches = passed == fact->checks.count && testimony.count &&
                   testimony.count <= fact->witness_count &&
                   !(testimony.has_references && frame->has_met_copy);
    for (int i = 0; i < fact->witness_count; i++)
        witnesses[i] = !vouches ? dissenting : i < testimony.count ? testimony.items[i] : agreeing;
    return passed;
}

int facts_check(const Facts *facts, Frame *frame) {
    Witness *witnesses = facts->witnesses;
    for (int at = 0, end = facts->witness_count; at < end; at++) {
        if (__builtin_expect(*witnesses[at].address == witnesses[at].value, true)) continue;
        const Fact *fact = facts->owners[at];
        int passed = check_again(fact, witnesses + fact->first_witness, frame);
        if (passed < fact->checks.count) return fact->first_check + passed;
        at = fact->first_witness + fact->witness_count - 1;
    }
    return facts->check_count;
}
