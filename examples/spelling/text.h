/* Reads a file and cuts it into words. */
#ifndef SPELLING_TEXT_H
#define SPELLING_TEXT_H

/* The file's bytes, with ASCII case folded, a curly apostrophe made straight, and other Unicode
 * punctuation and the byte order mark made spaces. The caller frees them. If the file cannot be
 * read or is not UTF-8, this prints why and returns NULL. */
char *text_read(const char *path);

/* These end the next word with a NUL, move the cursor past it and return it; NULL at the end. */

/* In a word list, whatever stands between white space. */
char *text_next_entry(char **cursor);

/* In prose, a run of letters, digits and inner apostrophes that is not just a number. */
char *text_next_word(char **cursor);

#endif
