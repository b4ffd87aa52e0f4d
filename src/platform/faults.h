/* Explains a segmentation fault on stderr, and then lets it take its course. */
#ifndef UMA_PLATFORM_FAULTS_H
#define UMA_PLATFORM_FAULTS_H

/* Runs in a signal handler. Returns the text to print, or NULL. */
typedef const char *(*uma_fault_explainer_t)(const void *address);

/* Goes in front of the handler now installed. May be repeated after another has replaced it. */
void uma_explain_faults(uma_fault_explainer_t explainer);

/* Around fork(). Its holder calls nothing but sigaction, so it comes after every other lock. */
void uma_faults_lock(void);
void uma_faults_unlock(void);

#endif
