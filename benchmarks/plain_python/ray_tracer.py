"""A ray tracer, with small vector objects and operators."""

import math

EPSILON = 1e-6


class Vec:
    def __init__(self, x, y, z):
        self.x = x
        self.y = y
        self.z = z

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other):
        return Vec(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, factor):
        return Vec(self.x * factor, self.y * factor, self.z * factor)

    __rmul__ = __mul__

    def dot(self, other):
        return self.x * other.x + self.y * other.y + self.z * other.z

    def unit(self):
        return self * (1 / math.sqrt(self.dot(self)))

    def reflected(self, normal):
        return self - 2 * self.dot(normal) * normal


class Ray:
    def __init__(self, origin, direction):
        self.origin = origin
        self.direction = direction.unit()

    def at(self, distance):
        return self.origin + self.direction * distance


class Paint:
    def __init__(self, colour, shine=0.0):
        self.colour = colour
        self.shine = shine

    def colour_at(self, point):
        return self.colour


class Chequers(Paint):
    def colour_at(self, point):
        is_dark = (math.floor(point.x) + math.floor(point.z)) % 2
        return self.colour * 0.2 if is_dark else self.colour


class Sphere:
    def __init__(self, centre, radius, paint):
        self.centre = centre
        self.radius = radius
        self.paint = paint

    def intersect(self, ray):
        offset = self.centre - ray.origin
        along = offset.dot(ray.direction)
        discriminant = self.radius**2 - offset.dot(offset) + along * along
        if discriminant < 0:
            return None
        return along - math.sqrt(discriminant)

    def normal_at(self, point):
        return (point - self.centre).unit()


class Plane:
    def __init__(self, point, normal, paint):
        self.point = point
        self.normal = normal
        self.paint = paint

    def intersect(self, ray):
        slope = self.normal.dot(ray.direction)
        if abs(slope) < EPSILON:
            return None
        return (self.point - ray.origin).dot(self.normal) / slope

    def normal_at(self, point):
        return self.normal


class Scene:
    def __init__(self, shapes, lights):
        self.shapes = shapes
        self.lights = lights

    def nearest(self, ray):
        found, least = None, math.inf
        for shape in self.shapes:
            distance = shape.intersect(ray)
            if distance is not None and EPSILON < distance < least:
                found, least = shape, distance
        return found, least

    def trace(self, ray, depth=0):
        shape, distance = self.nearest(ray)
        if shape is None:
            return Vec(0.2, 0.3, 0.5)
        point = ray.at(distance)
        normal = shape.normal_at(point)
        brightness = 0.1
        for light in self.lights:
            to_light = Ray(point, light - point)
            if self.nearest(to_light)[0] is None:
                brightness += 0.5 * max(0, normal.dot(to_light.direction))
        colour = shape.paint.colour_at(point) * brightness
        if shape.paint.shine and depth < 3:
            bounced = Ray(point, ray.direction.reflected(normal))
            colour += self.trace(bounced, depth=depth + 1) * shape.paint.shine
        return colour


def render(scene, width, height):
    eye = Vec(0, 1, -4)
    pixels = []
    for y in range(height):
        for x in range(width):
            colour = scene.trace(Ray(eye, Vec(x / width - 0.5, 0.4 - y / height, 1)))
            pixels.append(tuple(min(255, int(255 * part)) for part in (colour.x, colour.y, colour.z)))
    return pixels


def case_ray_tracer():
    shapes = [Sphere(Vec(1.5 * n - 2.2, 0.7, n), 0.7, Paint(Vec(1, n / 4, 0.2), 0.4)) for n in range(4)]
    shapes.append(Plane(Vec(0, 0, 0), Vec(0, 1, 0), Chequers(Vec(1, 1, 1))))
    return render, (Scene(shapes, [Vec(5, 8, -5), Vec(-6, 6, -2)]), 52, 52)
