// Training: gradients, optimizers and schedulers, with the semantics of torch.optim.
// Optimizers and schedulers belong to their model. docs/c-guide.md lists the kinds and their settings.
#ifndef STEPJIT_TRAIN_H
#define STEPJIT_TRAIN_H

#include <stepjit/module.h>

// Gradients. These belong in a traced function, and act on the parameters below `module`.

// Moves this call's gradients into totals that outlive it. Clipping and optimizer steps, in any function,
// then work on the totals, and a step empties those that it has used.
SJ_API void sj_accumulate_grad_at(sj_site site, sj_module *module);
#define sj_accumulate_grad(module) sj_accumulate_grad_at(SJ_HERE, module)

// Drops this call's gradients, and the totals.
SJ_API void sj_zero_grad_at(sj_site site, sj_module *module);
#define sj_zero_grad(module) sj_zero_grad_at(SJ_HERE, module)

// Scales the gradients so that their norm, taken as one vector, is at most `limit`. Gives the norm before.
// `order` is positive, and may be INFINITY.
SJ_API sj_value sj_clip_grad_norm_at(sj_site site, sj_module *module, sj_value limit, double order);
#define sj_clip_grad_norm(module, limit, order) sj_clip_grad_norm_at(SJ_HERE, module, SJ_VALUE(limit), order)

SJ_API void sj_clip_grad_value_at(sj_site site, sj_module *module, sj_value limit);
#define sj_clip_grad_value(module, limit) sj_clip_grad_value_at(SJ_HERE, module, SJ_VALUE(limit))

// Optimizers.

typedef struct sj_optimizer sj_optimizer;

// `kind` is "sgd", "adam", "adamw", "adagrad", "rmsprop", "adadelta", "adamax", "nadam" or "radam". Group 0
// holds the parameters that are below `module` now.
SJ_API sj_optimizer *sj_optimizer_create(sj_module *module, const char *kind, const sj_setting *settings);
// Ends it and its schedulers before their model ends.
SJ_API void sj_optimizer_destroy(sj_optimizer *optimizer);

// Moves the parameters whose names below the optimizer's module match a shell pattern, such as "*.bias", to
// a new group with the next number. `settings` override those that the optimizer was created with.
SJ_API sj_status sj_optimizer_add_group(sj_optimizer *optimizer, const char *pattern,
                                        const sj_setting *settings);

#define SJ_ALL_GROUPS (-1)

// A new value recompiles nothing, unless it turns a part of the update on or off.
SJ_API sj_status sj_optimizer_set(sj_optimizer *optimizer, int group, const char *name, double value);
// NaN on failure.
SJ_API double sj_optimizer_get(const sj_optimizer *optimizer, int group, const char *name);
// Borrows what is kept for a parameter under torch.optim's key, such as "exp_avg".
SJ_API sj_tensor *sj_optimizer_state(sj_optimizer *optimizer, const char *parameter, const char *key);

// Updates every parameter that has a gradient.
SJ_API void sj_optimizer_step_at(sj_site site, sj_trace *trace, sj_optimizer *optimizer);
#define sj_optimizer_step(trace, optimizer) sj_optimizer_step_at(SJ_HERE, trace, optimizer)

// Schedulers. Step them between calls, not in a traced function.

typedef struct sj_scheduler sj_scheduler;

// `kind` is "step", "multi_step", "exponential", "linear", "constant", "polynomial", "cosine",
// "warm_restarts", "one_cycle" or "plateau".
SJ_API sj_scheduler *sj_scheduler_create(sj_optimizer *optimizer, const char *kind,
                                         const sj_setting *settings);

// A group's learning rate is its initial one times this.
typedef double sj_schedule_fn(int64_t step, int group, void *user);
SJ_API sj_scheduler *sj_scheduler_callback(sj_optimizer *optimizer, sj_schedule_fn *factor, void *user);

// One part after another; each of the `count - 1` milestones is the step at which the next one takes over.
SJ_API sj_scheduler *sj_scheduler_sequence(sj_scheduler *const *parts, int count, const int64_t *milestones);
// Every part on every step.
SJ_API sj_scheduler *sj_scheduler_chain(sj_scheduler *const *parts, int count);

SJ_API sj_status sj_scheduler_step(sj_scheduler *scheduler);
// The step of a "plateau" scheduler, given the latest value of what it watches.
SJ_API sj_status sj_scheduler_report(sj_scheduler *scheduler, double metric);
// The steps that it has taken, those before a loaded checkpoint included; -1 on failure.
SJ_API int64_t sj_scheduler_steps(const sj_scheduler *scheduler);

#endif
