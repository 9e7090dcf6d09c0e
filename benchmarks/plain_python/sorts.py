"""Textbook sorts."""

import random


def integers(count):
    return random.Random(0).choices(range(1_000_000), k=count)


def insertion_sort(items):
    for i in range(1, len(items)):
        key = items[i]
        j = i - 1
        while j >= 0 and items[j] > key:
            items[j + 1] = items[j]
            j -= 1
        items[j + 1] = key
    return items


def case_insertion_sort():
    return insertion_sort, (integers(1700),)


def merge(left, right):
    result = []
    i = j = 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            result.append(left[i])
            i += 1
        else:
            result.append(right[j])
            j += 1
    result.extend(left[i:])
    result.extend(right[j:])
    return result


def merge_sort(items):
    if len(items) <= 1:
        return items
    middle = len(items) // 2
    return merge(merge_sort(items[:middle]), merge_sort(items[middle:]))


def case_merge_sort():
    return merge_sort, (integers(22_000),)


def partition(items, low, high):
    pivot = items[high]
    i = low - 1
    for j in range(low, high):
        if items[j] <= pivot:
            i += 1
            items[i], items[j] = items[j], items[i]
    items[i + 1], items[high] = items[high], items[i + 1]
    return i + 1


def quicksort(items, low=0, high=None):
    if high is None:
        high = len(items) - 1
    if low < high:
        split = partition(items, low, high)
        quicksort(items, low, split - 1)
        quicksort(items, split + 1, high)
    return items


def case_quicksort():
    r = random.Random(0)
    return quicksort, ([r.random() for _ in range(30_000)],)


def heapify(items, size, root):
    largest = root
    left, right = 2 * root + 1, 2 * root + 2
    if left < size and items[left] > items[largest]:
        largest = left
    if right < size and items[right] > items[largest]:
        largest = right
    if largest != root:
        items[root], items[largest] = items[largest], items[root]
        heapify(items, size, largest)


def heapsort(items):
    for i in range(len(items) // 2 - 1, -1, -1):
        heapify(items, len(items), i)
    for end in reversed(range(1, len(items))):
        items[0], items[end] = items[end], items[0]
        heapify(items, end, 0)
    return items


def case_heapsort():
    return heapsort, (integers(14_000),)
