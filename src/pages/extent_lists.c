#include "pages/extent_lists.h"

static void set_holder(uma_extent_t extent, uint8_t holder)
{
    uma_page_t *pages = extent.segment->pages;
    atomic_store_explicit(&pages[extent.first].holder, holder, memory_order_relaxed);
    atomic_store_explicit(&pages[extent.end - 1].holder, holder, memory_order_relaxed);
}

static void add(uma_extent_lists_t *lists, uma_extent_t extent, bool is_zero)
{
    if (extent.first == extent.end)
        return;
    const size_t pages = uma_extent_pages(extent);
    uma_page_t *head = &extent.segment->pages[extent.first],
               **list = &lists->by_length[uma_list_for(pages)];
    head->segment = extent.segment;
    head->pages = head[pages - 1].pages = (uint32_t)pages;
    head->is_zero = is_zero;
    head->previous = NULL;
    head->next = *list;
    if (*list)
        (*list)->previous = head;
    *list = head;
    lists->filled |= (uint64_t)1 << uma_list_for(pages);
    set_holder(extent, lists->holder);
}

bool uma_unlist_part(uma_extent_lists_t *lists, uma_extent_t extent, uma_extent_t part)
{
    const uma_page_t *head = &extent.segment->pages[extent.first];
    const size_t list = uma_list_for(head->pages);
    const bool is_zero = head->is_zero;
    UMA_ASSERT(head->holder == lists->holder && head->pages == uma_extent_pages(extent));
    *(head->previous ? &head->previous->next : &lists->by_length[list]) = head->next;
    if (head->next)
        head->next->previous = head->previous;
    lists->filled &= ~((uint64_t)!lists->by_length[list] << list);
    set_holder(extent, UMA_NOBODY);
    add(lists, (uma_extent_t){extent.segment, extent.first, part.first}, is_zero);
    add(lists, (uma_extent_t){extent.segment, part.end, extent.end}, is_zero);
    return is_zero;
}

void uma_list_extent(uma_extent_lists_t *lists, uma_extent_t extent, bool is_zero)
{
    uma_segment_t *segment = extent.segment;
    const uma_extent_t after = uma_listed_at(segment, extent.end, lists->holder);
    if (after.segment) {
        is_zero &= uma_unlist_part(lists, after, after);
        extent.end = after.end;
    }
    if (extent.first && uma_holder_at(segment, extent.first - 1) == lists->holder) {
        const uma_extent_t before = {segment, extent.first - segment->pages[extent.first - 1].pages,
                                     extent.first};
        is_zero &= uma_unlist_part(lists, before, before);
        extent.first = before.first;
    }
    add(lists, extent, is_zero);
}
