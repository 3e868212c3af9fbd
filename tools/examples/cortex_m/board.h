#pragma once

void board_print(const char *text);

static inline void board_print_number(unsigned number) {
    if (number >= 10) board_print_number(number / 10);
    board_print((char[]){(char)('0' + number % 10), 0});
}
