#include "codegen/emit/visitor_parts.h"

const char *suffixed(const Visitor *visitor, const Expr *expr, const char *suffix) {
    return scope_printf(visitor->scope, "%s_%s", value_name(visitor->writer, expr), suffix);
}

void define_position(const Visitor *visitor, const char *row, const char *column) {
    value_define(visitor->writer, visitor->fusion->row, row);
    value_define(visitor->writer, visitor->fusion->column, column);
}

int open_lambda(const Visitor *visitor, const char *head, bool of_row, bool of_column, const char *further) {
    Writer *writer = visitor->writer;
    int mark = values_mark(writer);
    write_line(writer, "%s[&](%s%s%s%s) {", head, of_row ? "Index row" : "", of_row && of_column ? ", " : "",
               of_column ? "Index column" : "", further);
    if (of_row)
        value_declare(writer, visitor->fusion->row);
    if (of_column)
        value_declare(writer, visitor->fusion->column);
    return mark;
}

void close_block(const Visitor *visitor, int mark, const char *after_brace) {
    write_line(visitor->writer, "}%s", after_brace);
    values_forget(visitor->writer, mark);
}
